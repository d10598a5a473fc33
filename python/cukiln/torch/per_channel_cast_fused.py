"""Dequantising, gathering and quantising by columns."""

import torch
from torch import Tensor

from cukiln.quant.types import QuantTensor
from cukiln.torch.cast import cast_back, quantise


def per_channel_cast_fused(
    x: Tensor | QuantTensor,
    num_per_tokens: int,
    num_per_channels: int | None,
    round_sf: bool,
    pos_to_token: Tensor | None,
) -> QuantTensor:
    if isinstance(x, Tensor):
        values = x.float()
    else:
        assert num_per_channels is not None, "a pair needs num_per_channels"
        values = cast_back(x, "fp32", (1, num_per_channels))
    if pos_to_token is not None:
        exists = (pos_to_token >= 0) & (pos_to_token < len(values))
        with_zeros = torch.cat((values, values.new_zeros(1, values.shape[1])))
        values = with_zeros[torch.where(exists, pos_to_token, -1)]
    return quantise(values, "e4m3", (num_per_tokens, 1), round_sf)
