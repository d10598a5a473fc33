"""Plain PyTorch references for the shipped operations. They use no cuKiln kernel, and run on the CPU too."""

from cukiln._lazy import lazy_submodules

__getattr__, __dir__ = lazy_submodules(__name__)
