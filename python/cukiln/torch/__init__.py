"""Plain PyTorch references for the shipped operations. They use no cuKiln kernel, and run on the CPU too."""

from cukiln._lazy import lazy_submodules
from cukiln.torch.cast import cast, cast_back, cast_lossless
from cukiln.torch.cast_e5m6 import cast_back_from_e5m6, cast_to_e5m6
from cukiln.torch.per_channel_cast_fused import per_channel_cast_fused
from cukiln.torch.swiglu import swiglu_backward, swiglu_forward

__all__ = [
    "cast",
    "cast_back",
    "cast_back_from_e5m6",
    "cast_lossless",
    "cast_to_e5m6",
    "per_channel_cast_fused",
    "swiglu_backward",
    "swiglu_forward",
]

__getattr__, __dir__ = lazy_submodules(__name__)
