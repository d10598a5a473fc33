"""From the streams to a sublayer's input."""

from typing import Any

import torch
from torch import Tensor

from cukiln import Operation
from cukiln._streams import destination, leading_shape, packed, rows, shaped
from cukiln.mhc._attached import attached_to
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.modeling.mhc._relay import Relay, new_link, take_relay

_forward = Operation("mhc.pre_apply_mix_fwd")
_backward = Operation("mhc.pre_apply_mix_bwd")


def _inputs(x: Tensor, mix: Tensor) -> dict[str, Tensor]:
    leading = leading_shape("x", x, "streams", "hidden")
    return {
        "x": rows("x", x, leading, *x.shape[-2:]),
        "mix": packed("mix", mix, leading, x.shape[-2], 1).squeeze(-1),
    }


class MHCPreApplyMix(torch.autograd.Function):
    """Given a link of the residual's relay, it also returns the next."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        mix: Tensor,
        out: Tensor | None,
        link: Tensor | None = None,
        uses_attached: bool = True,
    ) -> Tensor | tuple[Tensor, Tensor]:
        (flat,) = _forward(**_inputs(x, mix), out=destination("out", out, x.shape[:-2], x.shape[-1]))
        result = shaped(flat, x.shape[:-2], x.shape[-1])
        ctx.save_for_backward(x, mix)
        ctx.linked, ctx.uses_attached = link is not None, uses_attached
        if link is None:
            return result
        ctx.set_materialize_grads(False)
        return result, new_link(x)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor | None, relayed: Tensor | None = None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return None, None, None, relayed, None
        x, mix = ctx.saved_tensors
        attached = attached_to(x) if ctx.uses_attached and relayed is None else None
        buffer = attached if relayed is None else relayed.view(-1, *x.shape[-2:])
        grad_out = rows("grad", grad, x.shape[:-2], x.shape[-1])
        total, grad_mix = _backward(**_inputs(x, mix), grad_out=grad_out, addend=buffer, grad_x=buffer)
        grad_x = shaped(total, x.shape) if attached is None else None
        if ctx.linked:
            return None, shaped(grad_mix, mix.shape), None, grad_x, None
        return grad_x, shaped(grad_mix, mix.shape), None, None, None


def collapse(
    x: Tensor, mix: Tensor, relay: Relay | None, out: Tensor | None = None, uses_attached: bool = True
) -> Tensor:
    fix_sizes((x, 2), (mix, 2), (out, 1))
    link = relay.take_link(x) if relay else None
    result: Tensor
    if relay is None or link is None:
        result = MHCPreApplyMix.apply(x, mix, out, None, uses_attached)
    else:
        result, relay.link = MHCPreApplyMix.apply(x, mix, out, link, uses_attached)
    return result


def mhc_pre_apply_mix(x: Tensor, mix: Tensor, out: Tensor | None = None) -> Tensor:
    """The sum of the streams `x` (..., streams, hidden), weighted by `mix` (..., streams, 1)."""
    return collapse(x, mix, take_relay(mix), out)
