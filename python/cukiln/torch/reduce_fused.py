"""The reference for summing a token's expert rows."""

import torch
from torch import Tensor

from cukiln.quant.types import QuantTensor


def elementwise_fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """a * b + c of float32 tensors, rounded once."""
    product, addend = a.double() * b.double(), c.double()
    total = product + addend
    part = total - product
    lost = (product - (total - part)) + (addend - part)
    # An inexact sum is moved to an odd last bit, so that rounding it again cannot meet a false tie.
    is_moved = (lost.abs() > 0) & (total.view(torch.int64) & 1 == 0)
    return torch.where(is_moved, total.nextafter(lost * torch.inf), total).float()


def reduce_fused(
    x: Tensor | QuantTensor,
    topk_weights: Tensor | None,
    token_topk_to_pos: Tensor,
    fp8_format: str = "",
    sf: Tensor | None = None,
) -> Tensor:
    rows, x_sf = x if isinstance(x, (tuple, list)) else (x, None)
    values = rows.float()
    sums = values.new_zeros((len(token_topk_to_pos), rows.shape[1]))
    for slot, positions in enumerate(token_topk_to_pos.long().unbind(1)):
        (tokens,) = (positions >= 0).nonzero(as_tuple=True)
        factors = values.new_ones(len(tokens)) if topk_weights is None else topk_weights[tokens, slot]
        if x_sf is not None:
            factors = factors * x_sf[positions[tokens]]
        sums[tokens] = elementwise_fma(values[positions[tokens]], factors.unsqueeze(1), sums[tokens])
    if sf is not None:
        sums *= sf
    dtype = torch.float8_e4m3fn if fp8_format else rows.dtype
    return (sums.clamp(-448, 448) if dtype == torch.float8_e4m3fn else sums).to(dtype)
