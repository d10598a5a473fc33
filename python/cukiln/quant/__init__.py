"""Casts to and from the block-scaled formats."""

from cukiln.quant.common import unpack_from_e2m1fn_x2
from cukiln.quant.dequantise import cast_back, cast_back_e5m6, per_token_cast_back
from cukiln.quant.per_block import (
    per_block_cast,
    per_block_cast_lossless,
    per_block_cast_with_precomputed_sf,
    per_block_cast_with_sf_only,
    per_tensor_cast,
    per_tensor_cast_with_precomputed_sf,
)
from cukiln.quant.per_channel import per_channel_cast, per_channel_cast_and_transpose, per_channel_cast_fused
from cukiln.quant.per_token import (
    per_token_cast,
    per_token_cast_to_e5m6,
    per_token_cast_with_precomputed_sf,
    per_token_cast_with_sf_only,
)
from cukiln.quant.swiglu import (
    swiglu_backward_and_per_token_cast,
    swiglu_forward_and_per_channel_cast_and_transpose,
    swiglu_forward_and_per_token_cast,
)

__all__ = [
    "cast_back",
    "cast_back_e5m6",
    "per_block_cast",
    "per_block_cast_lossless",
    "per_block_cast_with_precomputed_sf",
    "per_block_cast_with_sf_only",
    "per_channel_cast",
    "per_channel_cast_and_transpose",
    "per_channel_cast_fused",
    "per_tensor_cast",
    "per_tensor_cast_with_precomputed_sf",
    "per_token_cast",
    "per_token_cast_back",
    "per_token_cast_to_e5m6",
    "per_token_cast_with_precomputed_sf",
    "per_token_cast_with_sf_only",
    "swiglu_backward_and_per_token_cast",
    "swiglu_forward_and_per_channel_cast_and_transpose",
    "swiglu_forward_and_per_token_cast",
    "unpack_from_e2m1fn_x2",
]
