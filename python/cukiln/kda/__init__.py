"""Kimi Delta Attention, forward. `fwd` takes the arguments of `flash_kda.fwd`; see docs/kda.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln._operations import kda as _generated
from cukiln._operations.kda import *

if TYPE_CHECKING:
    from cukiln.kda._fla import CukilnBackend

__all__ = ["register_fla_backend"]
__all__ += _generated.__all__


def register_fla_backend() -> CukilnBackend:
    """Makes flash-linear-attention's `chunk_kda` and `fused_recurrent_kda` run on cuKiln where they can.

    Returns the back end, whose `calls` and `declined` count what it ran and why it left the rest.
    """
    from cukiln.kda._fla import register

    return register()
