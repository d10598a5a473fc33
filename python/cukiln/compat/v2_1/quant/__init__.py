"""Casts, SwiGLU and RMS normalisation."""

from cukiln.compat.v2_1._dropped import dropped_names
from cukiln.compat.v2_1.quant import common
from cukiln.compat.v2_1.quant._casts import (
    per_block_cast,
    per_block_cast_with_precomputed_sf,
    per_block_cast_with_sf_only,
    per_channel_cast,
    per_token_cast,
    per_token_cast_and_cast_back,
    per_token_cast_with_precomputed_sf,
    per_token_cast_with_sf_only,
)
from cukiln.compat.v2_1.quant._norm import norm_backward, norm_forward, norm_forward_and_per_token_cast
from cukiln.compat.v2_1.quant._swiglu import (
    swiglu_backward,
    swiglu_backward_and_per_token_cast,
    swiglu_forward,
    swiglu_forward_and_per_token_cast,
)
from cukiln.quant import (
    batched_transpose_weight_sf,
    cast,
    cast_back,
    per_block_cast_lossless,
    per_token_cast_back,
    unpack_from_e2m1fn_x2,
)

__all__ = [
    "batched_transpose_weight_sf",
    "cast",
    "cast_back",
    "common",
    "norm_backward",
    "norm_forward",
    "norm_forward_and_per_token_cast",
    "per_block_cast",
    "per_block_cast_lossless",
    "per_block_cast_with_precomputed_sf",
    "per_block_cast_with_sf_only",
    "per_channel_cast",
    "per_token_cast",
    "per_token_cast_and_cast_back",
    "per_token_cast_back",
    "per_token_cast_with_precomputed_sf",
    "per_token_cast_with_sf_only",
    "swiglu_backward",
    "swiglu_backward_and_per_token_cast",
    "swiglu_forward",
    "swiglu_forward_and_per_token_cast",
    "unpack_from_e2m1fn_x2",
]

__getattr__ = dropped_names("cukiln.quant")
