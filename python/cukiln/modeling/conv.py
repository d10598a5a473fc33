"""The short causal convolution as an autograd function."""

from typing import Any, Literal

import torch
from torch import Tensor

from cukiln._streams import leading_shape
from cukiln.conv import causal_bwd, causal_fwd
from cukiln.modeling._autograd import first_order, fix_sizes


class CausalConvFn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        initial_state: Tensor | None,
        cu_seqlens: Tensor | None,
        activation: Literal["silu"] | None,
        output_final_state: bool,
    ) -> Any:
        y, final_state = causal_fwd(
            x,
            weight,
            bias,
            activation,
            cu_seqlens=cu_seqlens,
            initial_state=initial_state,
            output_final_state=output_final_state,
        )
        ctx.activation = activation
        ctx.save_for_backward(x, weight, bias, initial_state, cu_seqlens)
        return y if final_state is None else (y, final_state)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_y: Tensor, grad_state: Tensor | None = None) -> tuple[Tensor | None, ...]:
        x, weight, bias, initial_state, cu_seqlens = ctx.saved_tensors
        gradients = causal_bwd(
            grad_y,
            x,
            weight,
            bias,
            ctx.activation,
            cu_seqlens=cu_seqlens,
            initial_state=initial_state,
            final_state_grad=grad_state,
        )
        return *gradients, None, None, None


def causal_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: Literal["silu"] | None = None,
    *,
    cu_seqlens: Tensor | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Convolves each channel of (batch, tokens, channels), and returns the result and the final state."""
    leading_shape("x", x, "batch", "tokens", "channels")
    leading_shape("weight", weight, "channels", "width")
    fix_sizes((x, 1), (weight, 2), (bias, 1), (initial_state, 2))
    bias = None if bias is None else bias.contiguous()
    results = CausalConvFn.apply(
        x, weight.contiguous(), bias, initial_state, cu_seqlens, activation, output_final_state
    )
    return results if output_final_state else (results, None)
