"""The normalised projection from the streams to the mix logits."""

from typing import Any

import torch
from torch import Tensor

from cukiln import Operation
from cukiln._streams import aligned, leading_shape, packed, rows, shaped
from cukiln.mhc._attached import attached_to, withdraw
from cukiln.modeling._autograd import apply_untraced, first_order, fix_sizes, main_grad_of
from cukiln.modeling.mhc._relay import Relay, can_relay, hand_on, new_link

_forward = Operation("mhc.pre_norm_fn_fwd")
_backward = Operation("mhc.pre_norm_fn_bwd")


def projection_inputs(residual: Tensor, fn: Tensor, norm_weight: Tensor | None) -> dict[str, Tensor | None]:
    """These tensors as the operations take them."""
    leading = leading_shape("residual", residual, "streams", "hidden")
    return {
        "residual": rows("residual", residual, leading, *residual.shape[-2:]),
        "fn": aligned(fn.contiguous()),
        "norm_weight": None if norm_weight is None else aligned(norm_weight.contiguous()),
    }


class MHCPreNormFn(torch.autograd.Function):
    """In the head, only a row of `fn` for each stream is used. To start a relay, it also returns a link."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        fn: Tensor,
        norm_eps: float,
        fuse_grad_acc: bool,
        n_splits: int,
        norm_weight: Tensor | None = None,
        head: bool = False,
        starts_relay: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        used = fn[: x.shape[-2]] if head else fn
        flat, products, square_sums = _forward(**projection_inputs(x, used, norm_weight), rms_eps=norm_eps)
        logits = shaped(flat, x.shape[:-2], used.shape[0])
        ctx.save_for_backward(x, fn, norm_weight, products, square_sums)
        ctx.norm_eps, ctx.uses_attached = norm_eps, fuse_grad_acc and not head
        ctx.main_grads = _main_grads(x, fn, norm_weight, head)
        if not starts_relay:
            return logits
        ctx.set_materialize_grads(False)
        return logits, new_link(x)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor | None, relayed: Tensor | None = None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return relayed, *[None] * 7
        x, fn, norm_weight, products, square_sums = ctx.saved_tensors
        channels = products.shape[1]
        attached = attached_to(x) if ctx.uses_attached and relayed is None else None
        buffer = attached if relayed is None else relayed.view(-1, *x.shape[-2:])
        fn_total, gain_total = ctx.main_grads
        fn_total = None if fn_total is None else fn_total[:channels]
        grad_x, grad_fn, grad_gain = _backward(
            **projection_inputs(x, fn[:channels], norm_weight),
            grad_out=packed("grad", grad, x.shape[:-2], channels),
            products=products,
            square_sums=square_sums,
            rms_eps=ctx.norm_eps,
            addend=buffer,
            grad_residual=buffer,
            fn_addend=fn_total,
            grad_fn=fn_total,
            norm_weight_addend=gain_total,
            grad_norm_weight=gain_total,
        )
        if attached is not None:
            withdraw(x)
        if channels < fn.shape[0] and fn_total is None:
            grad_fn = torch.nn.functional.pad(grad_fn, (0, 0, 0, fn.shape[0] - channels))
        return (
            shaped(grad_x, x.shape) if attached is None else None,
            grad_fn if fn_total is None else None,
            *[None] * 3,
            grad_gain if gain_total is None else None,
            *[None] * 2,
        )


def _main_grads(
    x: Tensor, fn: Tensor, norm_weight: Tensor | None, head: bool
) -> tuple[Tensor | None, Tensor | None]:
    """As in TileKernels: that of `fn` counts only beside a gain, and in the head only if it has every row."""
    streams = x.shape[-2]
    counts = norm_weight is not None and (not head or fn.shape[0] == streams * (streams + 2))
    return main_grad_of(fn) if counts else None, main_grad_of(norm_weight)


def project(
    residual: Tensor,
    fn: Tensor,
    norm_weight: Tensor | None,
    eps: float,
    fuse_grad_acc: bool = True,
    head: bool = False,
) -> tuple[Tensor, Relay | None]:
    """The logits, and the relay that the residual's next readers may join."""
    leading_shape("residual", residual, "streams", "hidden")
    fix_sizes((residual, 2), (fn, 2), (norm_weight, 1))
    arguments = (residual, fn, eps, fuse_grad_acc, 1, norm_weight, head)
    if fuse_grad_acc and can_relay(residual):
        logits, link = MHCPreNormFn.apply(*arguments, True)
        return logits, Relay(residual, link)
    if torch.is_grad_enabled() and any(
        total is not None for total in _main_grads(residual, fn, norm_weight, head)
    ):
        return apply_untraced(MHCPreNormFn, *arguments, False), None
    return MHCPreNormFn.apply(*arguments, False), None


def mhc_pre_norm_fn(
    residual: Tensor,
    mhc_fn: Tensor,
    mhc_norm_weight: Tensor | None,
    mhc_norm_eps: float,
    fuse_grad_acc: bool = True,
    n_splits: int = 16,
) -> Tensor:
    """RMS-normalises each token over all its streams, and projects it to a logit for each row of `mhc_fn`.

    With `fuse_grad_acc`, the residual's gradient is added into the buffer that its other readers filled.
    `n_splits` is accepted and has no effect.
    """
    logits, relay = project(residual, mhc_fn, mhc_norm_weight, mhc_norm_eps, fuse_grad_acc)
    hand_on(relay, logits)
    return logits
