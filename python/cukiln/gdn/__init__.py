"""Gated DeltaNet, forward; see docs/delta.md."""

from cukiln._fla import register_fla_backend
from cukiln._operations import gdn as _generated
from cukiln._operations.gdn import *

__all__ = ["register_fla_backend"]
__all__ += _generated.__all__
