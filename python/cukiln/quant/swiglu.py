"""SwiGLU fused with casts. A row of `x` holds its gates, then as many linear terms."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import Operation
from cukiln.quant._arguments import require_e4m3, split

if TYPE_CHECKING:
    from torch import Tensor

    from cukiln.quant.types import QuantTensor

_per_token = Operation("quant.swiglu_forward_and_per_token_cast")
_per_channel = Operation("quant.swiglu_forward_and_per_channel_cast_and_transpose")
_backward = Operation("quant.swiglu_backward_and_per_token_cast")


def swiglu_forward_and_per_token_cast(
    x: Tensor,
    fmt: str,
    num_per_channels: int,
    pos_to_token_topk: Tensor | None = None,
    topk_weights: Tensor | None = None,
    pos_to_expert: Tensor | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    swiglu_clamp_value: float | None = None,
    clamped_count: Tensor | None = None,
    sf_clamp_min: float | None = None,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> QuantTensor:
    """`per_token_cast` of the f32 activation, weighted if `pos_to_token_topk` is given.

    Rows whose `pos_to_expert` is negative are left unwritten. `clamped_count` (3,) is increased by the gates
    above the clamp value, the linear terms above it, and those below its negative.
    """
    require_e4m3(_per_token, fmt)
    return _per_token(
        x=x,
        num_per_channels=num_per_channels,
        pos_to_token_topk=pos_to_token_topk,
        topk_weights=None if pos_to_token_topk is None else topk_weights,
        pos_to_expert=pos_to_expert,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        swiglu_clamp_value=swiglu_clamp_value,
        clamped_count=clamped_count,
        sf_clamp_min=sf_clamp_min,
        out=out,
        out_sf=out_sf,
        stream=stream,
    )


def swiglu_forward_and_per_channel_cast_and_transpose(
    x: Tensor,
    fmt: str,
    num_per_tokens: int,
    round_sf: bool = False,
    without_transpose: bool = False,
    swiglu_clamp_value: float | None = None,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> QuantTensor:
    """`per_channel_cast_and_transpose` of the activation, rounded to the dtype of `x`."""
    require_e4m3(_per_channel, fmt)
    return _per_channel(
        x=x,
        num_per_tokens=num_per_tokens,
        round_sf=round_sf,
        without_transpose=without_transpose,
        swiglu_clamp_value=swiglu_clamp_value,
        out=out,
        out_sf=out_sf,
        stream=stream,
    )


def swiglu_backward_and_per_token_cast(
    x: QuantTensor,
    grad_out: Tensor,
    weight: Tensor,
    pos_to_token_topk: Tensor,
    token_topk_to_pos: Tensor,
    num_per_channels: int,
    round_sf: bool = False,
    swiglu_clamp_value: float | None = None,
    *,
    out: Tensor | None = None,
    x_grad_fp8: Tensor | None = None,
    x_grad_sf: Tensor | None = None,
    x_grad: Tensor | None = None,
    weight_grad: Tensor | None = None,
    stream: object = None,
) -> tuple[Tensor, QuantTensor, Tensor, Tensor]:
    """The weighted activation, the gradient of `x` quantised and in bf16, and the gradient of `weight`."""
    data, x_sf = split(_backward, x)
    if data.ndim == 3:
        data = data.view(data.shape[0] * data.shape[1], data.shape[2])
    if data.ndim == 2 and grad_out.ndim != 2 and 2 * grad_out.numel() == data.numel():
        grad_out = grad_out.view(data.shape[0], data.shape[1] // 2)
    results = _backward(
        x=data,
        x_sf=x_sf,
        grad_out=grad_out,
        weight=weight,
        pos_to_token_topk=pos_to_token_topk,
        token_topk_to_pos=token_topk_to_pos,
        num_per_channels=num_per_channels,
        round_sf=round_sf,
        swiglu_clamp_value=swiglu_clamp_value,
        out=out,
        x_grad_fp8=x_grad_fp8,
        x_grad_sf=x_grad_sf,
        x_grad=x_grad,
        weight_grad=weight_grad,
        stream=stream,
    )
    return results[0], (results[1], results[2]), results[3], results[4]
