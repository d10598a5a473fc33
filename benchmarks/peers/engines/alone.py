"""Imports an engine's layers and Triton kernels from its unpacked wheel, with blanks for its other modules.

An engine pins its own PyTorch and needs gigabytes of libraries, but these parts run beside any recent one.
"""

import importlib.abc
import importlib.machinery
import inspect
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class _BlankType(type):
    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any], **_: Any) -> "_BlankType":
        return super().__new__(cls, name, bases, members)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or not is_blank(cls):
            raise AttributeError(name)
        return blank(name)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if not is_blank(cls):
            return super().__call__(*args, **kwargs)
        # The answer may become a constant of a kernel.
        if cls.__name__.lstrip("_").startswith(("is_", "use_", "has_", "supports_")):
            return False
        is_decorating = args and callable(args[0]) and not is_blank(args[0])
        return args[0] if is_decorating and (inspect.isroutine(args[0]) or not kwargs) else cls

    def __bool__(cls) -> bool:
        return not is_blank(cls)

    def __getitem__(cls, _: Any) -> Any:
        return cls

    def __iter__(cls) -> Iterator[Any]:
        return iter(())


def blank(name: str) -> Any:
    """A false value that can be called, derived from or used as a decorator."""
    return _BlankType(name, (), {"_is_blank": True})


def is_blank(value: Any) -> bool:
    return isinstance(value, _BlankType) and "_is_blank" in vars(value)


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """In `packages`, modules that begin with one of `real` come from `folder`. The rest hold `given`."""

    def __init__(
        self, folder: Path, packages: list[str], real: list[str], given: dict[str, dict[str, Any]]
    ) -> None:
        self._folder, self._packages, self._real, self._given = folder, packages, tuple(real), given
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name.split(".")[0] not in self._packages:
            return None
        if not name.startswith(self._real):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        path = self._folder.joinpath(*name.split("."))
        return importlib.machinery.PathFinder.find_spec(name, [str(path.parent)])

    def exec_module(self, module: types.ModuleType) -> None:
        def missing(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            if f"{module.__name__}.{name}" in self._real:
                return importlib.import_module(f"{module.__name__}.{name}")
            return vars(module).setdefault(name, blank(name))

        vars(module).update(self._given.get(module.__name__, {}), __getattr__=missing)
