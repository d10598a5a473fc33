"""Specialises, caches and launches CUDA kernel templates, and ships fast kernels for PyTorch.

Submodules load on first use. Importing this one imports no PyTorch and opens no CUDA library.
"""

from cukiln._errors import ArgumentError, CompileError, Error, FrozenError
from cukiln._lazy import lazy_submodules
from cukiln._native import (
    Binary,
    Kernel,
    KernelResources,
    Runtime,
    Specialization,
    Template,
    default_runtime,
    has_gpu,
    operation_names,
    set_default_runtime,
    tensor_map,
)
from cukiln._native import version as __version__
from cukiln._operation import Operation
from cukiln.config import get_device_num_sms, get_num_sms, set_num_sms

__all__ = [
    "ArgumentError",
    "Binary",
    "CompileError",
    "Error",
    "FrozenError",
    "Kernel",
    "KernelResources",
    "Operation",
    "Runtime",
    "Specialization",
    "Template",
    "__version__",
    "default_runtime",
    "get_device_num_sms",
    "get_num_sms",
    "has_gpu",
    "operation_names",
    "set_default_runtime",
    "set_num_sms",
    "tensor_map",
]

__getattr__, __dir__ = lazy_submodules(__name__)
