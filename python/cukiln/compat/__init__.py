"""Makes `import tile_kernels` and `import flash_kda` resolve to cuKiln.

Call `install()` before those imports, or start the program with `python -m cukiln.compat`, which also covers
every Python process that it starts. `pytest -p cukiln.compat.pytest_plugin` runs those projects' own suites.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from cukiln._errors import Error
from cukiln.compat._kernel_modules import KERNEL_MODULES

__all__ = ["install"]

_PACKAGES = {"tile_kernels": "cukiln", "flash_kda": "cukiln.kda"}
# With `keep_references`, these stay TileKernels' own.
_REFERENCES = ("torch", "testing")


class _Alias(ModuleType):
    """Another name for one of cuKiln's packages, whose submodules the finder resolves one by one."""

    def __getattr__(self, name: str) -> object:
        if self.__name__ == "tile_kernels" and name in _REFERENCES:
            return importlib.import_module(f"tile_kernels.{name}")
        return getattr(importlib.import_module(_PACKAGES[self.__name__]), name)

    def __dir__(self) -> list[str]:
        return dir(importlib.import_module(_PACKAGES[self.__name__]))


class _Finder:
    def __init__(self) -> None:
        self.keep_references = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package not in _PACKAGES:
            return None
        if package == "tile_kernels" and self.keep_references and inner.partition(".")[0] in _REFERENCES:
            return PathFinder.find_spec(name, path if "." in inner else _original_folders())
        if inner and name not in KERNEL_MODULES and importlib.util.find_spec(_own_name(name)) is None:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _Alias(spec.name) if spec.name in _PACKAGES else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name in _PACKAGES:
            return
        if name in KERNEL_MODULES:
            family = importlib.import_module(_own_name(name.rpartition(".")[0]))
            vars(module).update({function: getattr(family, function) for function in KERNEL_MODULES[name]})
            return
        own = _own_name(name)
        # A family that is one module here is a package there.
        if not hasattr(importlib.import_module(own), "__path__") and any(
            inner.startswith(f"{name}.") for inner in KERNEL_MODULES
        ):
            sys.modules[own].__path__ = []
        # The import system gives out whatever it finds here, so both names share one module. Loaded
        # submodules are entered too: importing one would bind it in its package, over a function of its name.
        for loaded, shared in list(sys.modules.items()):
            if loaded == own or loaded.startswith(f"{own}."):
                sys.modules[name + loaded.removeprefix(own)] = shared


def _own_name(name: str) -> str:
    package, dot, inner = name.partition(".")
    return _PACKAGES[package] + dot + inner


def _original_folders() -> list[str]:
    # An editable install has a finder of its own, and a checkout is often on no path at all.
    others = (finder for finder in sys.meta_path if finder is not _FINDER)
    specs = [finder.find_spec("tile_kernels", None) for finder in others]
    for spec in (*specs, PathFinder.find_spec("tile_kernels", [os.getcwd()])):
        if spec is not None and spec.submodule_search_locations:
            return list(spec.submodule_search_locations)
    raise ModuleNotFoundError(
        "TileKernels' own references were asked for, but it is neither installed nor in the current folder",
        name="tile_kernels",
    )


_FINDER = _Finder()


def install(*, keep_references: bool = False) -> None:
    """Turns the switch on in this process.

    With `keep_references`, `tile_kernels.torch` and `tile_kernels.testing` still come from TileKernels.
    """
    for package in _PACKAGES:
        if package in sys.modules and not isinstance(sys.modules[package], _Alias):
            raise Error(f"{package} is already imported; call cukiln.compat.install() before importing it")
    _FINDER.keep_references = keep_references
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
