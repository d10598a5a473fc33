"""usage: python -m cukiln.compat [--tile-kernels {1.0,2.1}] [--flash-mla] COMMAND [ARGUMENT ...]

Runs a command, such as `torchrun train.py`, with tile_kernels and flash_kda resolved to cuKiln in every
Python process that it starts. A script ending in .py, or `-m MODULE` or `-c CODE`, runs in this Python.
The release of TileKernels is the installed one unless it is given, or else 1.0.
With --flash-mla, cuKiln also runs the dense decode of flash_mla.
"""

import os
import signal
import sys

from cukiln import ArgumentError
from cukiln.compat import _flash_mla, _releases


def take_release(command: list[str]) -> None:
    """Moves the option from the front of the command to the environment."""
    option, equals, name = command[0].partition("=") if command else ("", "", "")
    asked = None
    if option == "--tile-kernels":
        asked = name if equals else "".join(command[1:2])
        del command[: 1 if equals else 2]
    if release := _releases.asked_for(asked):
        os.environ[_releases.VARIABLE] = release.name


def take_flash_mla(command: list[str]) -> None:
    if command[:1] == ["--flash-mla"]:
        del command[0]
        os.environ[_flash_mla.VARIABLE] = "1"


def main() -> None:
    command = sys.argv[1:]
    try:
        take_flash_mla(command)
        take_release(command)
        take_flash_mla(command)
    except ArgumentError as error:
        sys.exit(f"cukiln.compat: {error}")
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
