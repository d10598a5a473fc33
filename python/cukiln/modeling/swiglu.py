"""SwiGLU as an autograd function."""

from typing import Any

import torch
from torch import Tensor

from cukiln._streams import leading_shape, packed, rows, shaped
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.quant import swiglu_backward, swiglu_forward


class SwiGLUFn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weights: Tensor | None,
        ends: Tensor | None,
        alignment: int,
        factor: float,
        clamp_value: float | None,
    ) -> Tensor:
        leading, columns = leading_shape("x", x, "2 * hidden"), x.shape[-1]
        flat = rows("x", x, leading, columns)
        ctx.save_for_backward(x, weights, ends)
        ctx.options = {
            "token_alignment": alignment,
            "routed_scaling_factor": factor,
            "swiglu_clamp_value": clamp_value,
        }
        # The kernel skips padding, and a NaN left there would reach the next product's gradient.
        out = None if ends is None else flat.new_zeros(flat.shape[0], columns // 2)
        by_row = None if weights is None else packed("row_weights", weights, leading)
        result = swiglu_forward(
            flat, psum_num_tokens_per_expert=ends, row_weights=by_row, out=out, **ctx.options
        )
        return shaped(result, leading, columns // 2)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weights, ends = ctx.saved_tensors
        *leading, columns = x.shape
        by_row = None if weights is None else packed("row_weights", weights, leading)
        grad_x, _, _, grad_weights, _ = swiglu_backward(
            rows("x", x, leading, columns),
            rows("grad", grad, leading, columns // 2),
            psum_num_tokens_per_expert=ends,
            row_weights=by_row,
            **ctx.options,
        )
        return (
            grad_x.view(x.shape),
            None if grad_weights is None else grad_weights.view(leading),
            None,
            None,
            None,
            None,
        )


def swiglu(
    x: Tensor,
    row_weights: Tensor | None = None,
    *,
    psum_num_tokens_per_expert: Tensor | None = None,
    token_alignment: int = 128,
    routed_scaling_factor: float = 1.0,
    clamp_value: float | None = None,
) -> Tensor:
    """silu(gate) * linear of (..., 2 * hidden), times each row's float32 weight. Padding rows are zero."""
    fix_sizes((x, 1))
    return SwiGLUFn.apply(
        x, row_weights, psum_num_tokens_per_expert, token_alignment, routed_scaling_factor, clamp_value
    )
