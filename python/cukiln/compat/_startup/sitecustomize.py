"""Python runs this at start-up, once the launcher has put this folder on PYTHONPATH."""

import importlib.util
import os
import sys
from importlib.machinery import PathFinder


def _run_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in sys.path if folder != here])
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_run_hidden_sitecustomize()
# The program may start tools of another environment, which has no cuKiln.
if importlib.util.find_spec("cukiln") is not None:
    from cukiln.compat import install

    install()
