"""usage: python -m cukiln.compat COMMAND [ARGUMENT ...]

Runs a command, such as `torchrun train.py`, with tile_kernels and flash_kda resolved to cuKiln in every
Python process that it starts. A script ending in .py, or `-m MODULE` or `-c CODE`, runs in this Python.
"""

import os
import signal
import sys


def main() -> None:
    command = sys.argv[1:]
    if not command or command[0] in ("-h", "--help"):
        print(__doc__, file=sys.stdout if command else sys.stderr)
        sys.exit(0 if command else 2)
    if command[0].startswith("-") or command[0].endswith(".py"):
        command.insert(0, sys.executable)
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (startup, os.environ.get("PYTHONPATH"))))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"cukiln.compat: cannot run {command[0]!r}: {error.strerror}")


if __name__ == "__main__":
    main()
