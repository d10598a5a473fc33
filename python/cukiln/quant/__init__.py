"""Casts to and from the block-scaled formats."""

from cukiln._operations import quant as _generated
from cukiln._operations.quant import *
from cukiln.quant.common import unpack_from_e2m1fn_x2
from cukiln.quant.dequantise import cast_back, cast_back_e5m6, per_token_cast_back
from cukiln.quant.unscaled import cast
from cukiln.quant.weight_scales import batched_transpose_weight_sf

__all__ = [
    "batched_transpose_weight_sf",
    "cast",
    "cast_back",
    "cast_back_e5m6",
    "per_token_cast_back",
    "unpack_from_e2m1fn_x2",
]
__all__ += _generated.__all__
