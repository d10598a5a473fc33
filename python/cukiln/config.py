"""How operations use the GPU."""

import operator

from cukiln import _native
from cukiln._errors import ArgumentError

# The driver keeps this much of an SM's shared memory for each block.
_RESERVED_SHARED_BYTES = 1024


def get_device_num_sms() -> int:
    """The SMs of the current GPU."""
    return _native.sm_count()


def set_num_sms(num_sms: int) -> None:
    """Limits the SMs that persistent kernels occupy, leaving the rest to other work."""
    available = get_device_num_sms()
    if not hasattr(num_sms, "__index__") or not 0 < num_sms <= available:
        raise ArgumentError(f"num_sms is {num_sms!r}; expected an integer from 1 to {available}")
    _native.set_sm_budget(operator.index(num_sms))


def get_num_sms() -> int:
    """The limit in force, which is every SM until one is set."""
    return _native.sm_budget()


def get_max_smem_per_sm() -> int:
    """The bytes of shared memory in one SM of the current GPU."""
    return _native.max_shared_bytes() + _RESERVED_SHARED_BYTES


def set_pdl(use_pdl: bool) -> None:
    """Whether operations may start while the kernel before them still runs. They may by default."""
    _native.allow_dependent_launch(bool(use_pdl))


def get_pdl() -> bool:
    return _native.allows_dependent_launch()
