"""Differentiable layers built on the shipped operations."""

from cukiln._lazy import lazy_submodules

__getattr__, __dir__ = lazy_submodules(__name__)
