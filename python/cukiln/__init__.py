"""Specialises, caches and launches CUDA kernel templates, and ships fast kernels for PyTorch.

Submodules load on first use. Importing this one imports no PyTorch and opens no CUDA library.
"""

from typing import TYPE_CHECKING

from cukiln._errors import ArgumentError, CompileError, DeviceFaultError, Error, FrozenError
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
from cukiln._operation import Operation, load_operations
from cukiln.config import get_device_num_sms, get_num_sms, set_num_sms

if TYPE_CHECKING:
    from cukiln import attention as attention
    from cukiln import compat as compat
    from cukiln import conv as conv
    from cukiln import engram as engram
    from cukiln import gdn as gdn
    from cukiln import gemm as gemm
    from cukiln import kda as kda
    from cukiln import mhc as mhc
    from cukiln import modeling as modeling
    from cukiln import moe as moe
    from cukiln import norm as norm
    from cukiln import quant as quant
    from cukiln import rope as rope
    from cukiln import testing as testing
    from cukiln import torch as torch
    from cukiln import transpose as transpose

__all__ = [
    "ArgumentError",
    "Binary",
    "CompileError",
    "DeviceFaultError",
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
    "load_operations",
    "operation_names",
    "set_default_runtime",
    "set_num_sms",
    "tensor_map",
]

__getattr__, __dir__ = lazy_submodules(__name__)
