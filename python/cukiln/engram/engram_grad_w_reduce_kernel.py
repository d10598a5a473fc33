"""The gradients of the gate's two gains."""

from torch import Tensor

from cukiln import Operation

_grad_w_reduce = Operation("engram.grad_w_reduce")


def grad_w_reduce(
    grad_w_partial: Tensor,
    weight_hidden: Tensor,
    weight_embed: Tensor,
    grad_weight_hidden: Tensor,
    grad_weight_embed: Tensor,
    *,
    stream: object = None,
) -> None:
    """Sums the partial gradients, and adds each gain's gradient to its fp32 accumulator."""
    _grad_w_reduce(
        grad_w_partial=grad_w_partial,
        weight_hidden=weight_hidden,
        weight_embed=weight_embed,
        grad_weight_hidden=grad_weight_hidden,
        grad_weight_embed=grad_weight_embed,
        stream=stream,
    )
