"""Keeps the names of 1.0 that 2.1 dropped."""

import importlib
from collections.abc import Callable
from typing import Any


def dropped_names(package: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that stands in front of this package."""

    def get_attribute(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(importlib.import_module(package), name)

    return get_attribute
