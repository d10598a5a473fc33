"""cuKiln as a back end of flash-linear-attention."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cukiln._fla.backend import CukilnBackend


def register_fla_backend() -> CukilnBackend:
    """Makes flash-linear-attention's delta rules, convolution and gated norm run on cuKiln where they can.

    Returns the back end, whose `calls` and `declined` count what it ran and why it left the rest.
    """
    from cukiln._fla.backend import register
    from cukiln._fla.modules import register_modules

    backend = register()
    register_modules(backend)
    return backend
