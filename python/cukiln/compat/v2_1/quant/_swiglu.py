"""SwiGLU on rows in the psum layout."""

from typing import Any

from torch import Tensor

from cukiln import ArgumentError, quant
from cukiln._calls import as_matrix
from cukiln.compat.v2_1.config import get_amax_clamp_for_quant, get_token_alignment
from cukiln.quant.dequantise import plain_dtype
from cukiln.quant.types import QuantTensor


def _options(
    ends: Tensor | None, weights: Tensor | None, factor: float | None, clamp_value: float | None
) -> dict[str, Any]:
    return {
        "psum_num_tokens_per_expert": ends,
        "token_alignment": get_token_alignment(),
        "row_weights": weights,
        "routed_scaling_factor": factor,
        "swiglu_clamp_value": clamp_value,
    }


def swiglu_forward(
    x: Tensor,
    fmt: str,
    psum_num_tokens_per_expert: Tensor | None = None,
    topk_weights: Tensor | None = None,
    routed_scaling_factor: float | None = None,
    clamp_value: float | None = None,
    clamped_count: Tensor | None = None,
) -> Tensor:
    return quant.swiglu_forward(
        x,
        out_dtype=plain_dtype(fmt),
        clamped_count=clamped_count,
        **_options(psum_num_tokens_per_expert, topk_weights, routed_scaling_factor, clamp_value),
    )


def swiglu_forward_and_per_token_cast(
    x: Tensor,
    fmt: str,
    num_per_channels: int,
    psum_num_tokens_per_expert: Tensor | None = None,
    topk_weights: Tensor | None = None,
    routed_scaling_factor: float | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    clamp_value: float | None = None,
    clamped_count: Tensor | None = None,
) -> QuantTensor:
    return quant.swiglu_forward_and_per_token_cast(
        x,
        fmt,
        num_per_channels,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        clamped_count=clamped_count,
        sf_clamp_min=get_amax_clamp_for_quant(fmt, False),
        **_options(psum_num_tokens_per_expert, topk_weights, routed_scaling_factor, clamp_value),
    )


def _backward(x: Tensor | QuantTensor, grad: Tensor, **options: Any) -> tuple[Any, ...]:
    """Leaves out the results that were not asked for."""
    x = (as_matrix(x[0]), as_matrix(x[1])) if isinstance(x, tuple | list) and len(x) == 2 else as_matrix(x)
    x_grad, values, scales, weight_grad, act = quant.swiglu_backward(x, as_matrix(grad), **options)
    results = (x_grad, None if values is None else (values, scales), weight_grad, act)
    return tuple(result for result in results if result is not None)


def swiglu_backward(
    x: Tensor,
    act_x_grad: Tensor,
    fmt: str,
    psum_num_tokens_per_expert: Tensor | None = None,
    topk_weights: Tensor | None = None,
    routed_scaling_factor: float | None = None,
    clamp_value: float | None = None,
    do_recompute: bool = False,
) -> tuple[Any, ...]:
    return _backward(
        x,
        act_x_grad,
        out_dtype=plain_dtype(fmt),
        do_recompute=do_recompute,
        **_options(psum_num_tokens_per_expert, topk_weights, routed_scaling_factor, clamp_value),
    )


def swiglu_backward_and_per_token_cast(
    x: QuantTensor,
    act_x_grad: Tensor,
    fmt: str,
    num_per_channels: int,
    psum_num_tokens_per_expert: Tensor | None = None,
    topk_weights: Tensor | None = None,
    routed_scaling_factor: float | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    clamp_value: float | None = None,
    do_recompute: bool = False,
) -> tuple[Any, ...]:
    if fmt != "e4m3":
        raise ArgumentError(f"fmt is {fmt!r}; expected 'e4m3'")
    return _backward(
        x,
        act_x_grad,
        out_dtype="bf16",
        num_per_channels=num_per_channels,
        do_recompute=do_recompute,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        sf_clamp_min=get_amax_clamp_for_quant(fmt, False),
        **_options(psum_num_tokens_per_expert, topk_weights, routed_scaling_factor, clamp_value),
    )
