"""The step after a sublayer."""

from typing import Any

import torch
from torch import Tensor

from cukiln.mhc._attached import withdraw
from cukiln.mhc.post_kernel import mhc_post_bwd, mhc_post_fwd
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.modeling.mhc._relay import take_relay

__all__ = ["MHCPost", "mhc_post", "mhc_post_bwd", "mhc_post_fwd"]


class MHCPost(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        residual: Tensor,
        post_layer_mix: Tensor,
        comb_res_mix: Tensor,
        out: Tensor | None,
        link: Tensor | None = None,
    ) -> Tensor:
        ctx.save_for_backward(x, residual, post_layer_mix, comb_res_mix)
        ctx.linked = link is not None
        return mhc_post_fwd(x, residual, post_layer_mix, comb_res_mix, out)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, residual, post_mix, comb_mix = ctx.saved_tensors
        # The residual's gradient starts here, so a buffer that is still attached is from an earlier pass.
        withdraw(residual)
        grad_x, grad_residual, grad_post, grad_comb = mhc_post_bwd(
            x, residual, post_mix, comb_mix, grad, fuse_grad_acc=False
        )
        if ctx.linked:
            return grad_x, None, grad_post, grad_comb, None, grad_residual
        return grad_x, grad_residual, grad_post, grad_comb, None, None


def mhc_post(
    x: Tensor, residual: Tensor, post_layer_mix: Tensor, comb_res_mix: Tensor, out: Tensor | None = None
) -> Tensor:
    """Mixes the streams (..., streams, hidden), and adds the sublayer's output `x` to each."""
    fix_sizes((x, 1), (residual, 2), (post_layer_mix, 2), (comb_res_mix, 2), (out, 2))
    relay = take_relay(post_layer_mix)
    link = relay.take_link(residual) if relay else None
    return MHCPost.apply(x, residual, post_layer_mix, comb_res_mix, out, link)
