"""Runs the `cukiln` command that the wheel carries."""

import os
import signal
import sys

from cukiln import _native


def main() -> None:
    tool = os.path.join(os.path.dirname(_native.__file__), "bin", "cukiln")
    # Python ignores these, and a program that it starts would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    if sys.argv[1:3] == ["bench", "model"]:
        from cukiln._bench import model

        sys.exit(model.main(sys.argv[3:]))
    if sys.argv[1:2] == ["bench"]:
        # In this process, where the back ends that need Python can take part.
        from cukiln._bench import run_tool

        sys.exit(run_tool(sys.argv[1:]))
    os.execv(tool, ["cukiln", *sys.argv[1:]])


if __name__ == "__main__":
    main()
