"""Kimi Delta Attention, forward. `fwd` takes the arguments of `flash_kda.fwd`; see docs/delta.md."""

from cukiln._fla import register_fla_backend
from cukiln._operations import kda as _generated
from cukiln._operations.kda import *

__all__ = ["register_fla_backend"]
__all__ += _generated.__all__
