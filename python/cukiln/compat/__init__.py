"""Makes `import tile_kernels` and `import flash_kda` resolve to cuKiln, and on request serves `flash_mla`.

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
from cukiln.compat import _flash_mla, _releases

__all__ = ["install"]

_PACKAGES = ("tile_kernels", "flash_kda")
# TileKernels' own with `keep_references`, and always in 2.1.
_REFERENCES = ("torch", "testing")


class _Alias(ModuleType):
    """Another name for cuKiln's packages, whose submodules the finder resolves one by one."""

    def __getattr__(self, name: str) -> object:
        if self.__name__ == "tile_kernels" and name in _REFERENCES:
            return importlib.import_module(f"tile_kernels.{name}")
        return getattr(self._own(), name)

    def __dir__(self) -> list[str]:
        return dir(self._own())

    def _own(self) -> ModuleType:
        return importlib.import_module(_FINDER.own_packages(self.__name__)[0])


class _Finder:
    def __init__(self) -> None:
        self.keep_references = False
        self.chosen: _releases.Release | None = None

    @property
    def release(self) -> _releases.Release:
        # Late, since most processes under the launcher never ask.
        if self.chosen is None:
            folders = _original_folders() if self.keep_references else []
            self.chosen = _releases.of_sources(folders[0]) if folders else _releases.installed()
        return self.chosen

    def own_packages(self, package: str) -> tuple[str, ...]:
        return self.release.packages if package == "tile_kernels" else ("cukiln.kda",)

    def own_name(self, name: str) -> str | None:
        package, _, inner = name.partition(".")
        return next(filter(_exists, (f"{own}.{inner}" for own in self.own_packages(package))), None)

    def is_view(self, name: str) -> bool:
        return name.startswith("tile_kernels.") and name in self.release.kernel_modules

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package not in _PACKAGES:
            return None
        is_reference = package == "tile_kernels" and inner.partition(".")[0] in _REFERENCES
        if is_reference and (self.keep_references or self.release.name == "2.1"):
            return PathFinder.find_spec(name, path if "." in inner else self.reference_folders(name))
        if inner and not self.is_view(name) and self.own_name(name) is None:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def reference_folders(self, name: str) -> list[str]:
        folders = _original_folders()
        if folders and _releases.of_sources(folders[0]) is self.release:
            return folders
        found = (
            f"{folders[0]} is another release"
            if folders
            else "it is neither installed nor in the current folder"
        )
        raise ModuleNotFoundError(
            f"{name} must come from TileKernels {self.release.name} itself, but {found}", name=name
        )

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _Alias(spec.name) if spec.name in _PACKAGES else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name in _PACKAGES:
            return
        if self.is_view(name):
            family = importlib.import_module(name.rpartition(".")[0])
            vars(module).update(
                {function: getattr(family, function) for function in self.release.kernel_modules[name]}
            )
            return
        own = self.own_name(name)
        assert own is not None, "find_spec found it"
        # A family that is one module here is a package there.
        if not hasattr(importlib.import_module(own), "__path__") and any(
            inner.startswith(f"{name}.") for inner in self.release.kernel_modules
        ):
            sys.modules[own].__path__ = []
        # The import system gives out whatever it finds here, so both names share one module. Loaded
        # submodules are entered too: importing one would bind it in its package, over a function of its name.
        for loaded, shared in list(sys.modules.items()):
            if loaded == own or loaded.startswith(f"{own}."):
                sys.modules[name + loaded.removeprefix(own)] = shared


def _exists(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError as error:
        if not module.startswith(error.name or "?"):
            raise
        return False


def _original_folders() -> list[str]:
    # An editable install has a finder of its own, and a checkout is often on no path at all.
    others = (finder for finder in sys.meta_path if finder is not _FINDER)
    specs = [finder.find_spec("tile_kernels", None) for finder in others]
    for spec in (*specs, PathFinder.find_spec("tile_kernels", [os.getcwd()])):
        if spec is not None and spec.submodule_search_locations:
            return list(spec.submodule_search_locations)
    return []


_FINDER = _Finder()


def install(
    *, tile_kernels: str | None = None, keep_references: bool = False, flash_mla: bool = False
) -> None:
    """Turns the switch on in this process.

    `tile_kernels` is the release to stand in for, "1.0" or "2.1". Without it, an earlier choice holds, then
    CUKILN_TILE_KERNELS, then the installed release, and last 1.0.
    With `keep_references`, `tile_kernels.torch` and `tile_kernels.testing` still come from TileKernels.
    With `flash_mla`, or CUKILN_FLASH_MLA=1, cuKiln also runs that package's dense decode.
    """
    for package in _PACKAGES:
        if package in sys.modules and not isinstance(sys.modules[package], _Alias):
            raise Error(f"{package} is already imported; call cukiln.compat.install() before importing it")
    if tile_kernels is not None or _FINDER.chosen is None:
        asked = _releases.asked_for(tile_kernels)
        if "tile_kernels" in sys.modules and asked is not None and asked is not _FINDER.release:
            raise Error(
                f"tile_kernels is already imported as release {_FINDER.release.name}; choose before that"
            )
        _FINDER.chosen = asked or _FINDER.chosen
    if flash_mla or os.environ.get(_flash_mla.VARIABLE) == "1":
        _flash_mla.install()
    _FINDER.keep_references = keep_references
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
