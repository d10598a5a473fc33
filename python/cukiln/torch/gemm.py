"""The matrix products in float64, with FP8 operands dequantised."""

import torch
from torch import Tensor

_BLOCK = 128


def dequantize(values: Tensor, scales: Tensor, block_rows: int) -> Tensor:
    """`scales` has one entry for each `block_rows` × 128 elements of the last two axes."""
    rows, columns = values.shape[-2:]
    spread = scales.repeat_interleave(block_rows, -2).repeat_interleave(_BLOCK, -1)
    return values.double() * spread[..., :rows, :columns]


def fp8(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """With leading axes it is the masked product, over all rows."""
    return dequantize(a, a_scale, 1) @ dequantize(b, b_scale, _BLOCK).mT


def fp8_grouped(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, row_groups: Tensor) -> Tensor:
    """Rows of no group are zero."""
    out = a.new_zeros(a.shape[0], b.shape[1], dtype=torch.float64)
    for group in range(b.shape[0]):
        rows = row_groups == group
        out[rows] = dequantize(a, a_scale, 1)[rows] @ dequantize(b[group], b_scale[group], _BLOCK).mT
    return out


def bmm_fp8(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return a.double() @ b.double() * a_scale * b_scale


def bf16(a: Tensor, b: Tensor, up: Tensor | None = None) -> Tensor:
    """With leading axes it is the masked product, over all rows."""
    product = a.double() @ b.double().mT
    return product if up is None else torch.nn.functional.silu(product) * bf16(a, up)


def bf16_grouped(a: Tensor, b: Tensor, row_groups: Tensor, up: Tensor | None = None) -> Tensor:
    """Rows of no group are zero."""
    out = a.new_zeros(a.shape[0], b.shape[1], dtype=torch.float64)
    for group in row_groups[row_groups >= 0].unique().tolist():
        rows = row_groups == group
        out[rows] = bf16(a[rows], b[group], None if up is None else up[group])
    return out
