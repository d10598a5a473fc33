"""Lets a package reach its submodules as attributes without importing them first."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_submodules(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of such a package."""

    def submodules() -> list[str]:
        import pkgutil

        found = pkgutil.iter_modules(sys.modules[package].__path__)
        return [module.name for module in found if not module.name.startswith("_")]

    def get_attribute(name: str) -> Any:
        if name.startswith("_") or name not in submodules():
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return get_attribute, lambda: sorted({*vars(sys.modules[package]), *submodules()})
