"""The gate and its gradients, on (tokens, streams, hidden)."""

import torch
from torch import Tensor

from cukiln import Operation
from cukiln.config import get_num_sms

_forward = Operation("engram.engram_gate_fwd")
_backward = Operation("engram.engram_gate_bwd")


@torch.compiler.assume_constant_result
def _num_partials() -> int:
    return get_num_sms()


def engram_gate_fwd(
    hidden_states: Tensor,
    k: Tensor,
    v: Tensor,
    weight_fused: Tensor,
    eps: float,
    clamp_value: float,
    save_for_backward: bool = True,
    *,
    add_residual: bool = True,
    out: Tensor | None = None,
    stream: object = None,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    """Adds `v` to each stream, gated by the similarity of the normalised stream and its key.

    Returns (output, dot, gate_score, rstd_x, rstd_k); the last four are None unless saved for backward.
    Without `add_residual`, the output is the gated value alone.
    """
    return _forward(
        hidden_states=hidden_states,
        k=k,
        v=v,
        weight_fused=weight_fused,
        eps=eps,
        clamp_value=clamp_value,
        save_for_backward=save_for_backward,
        add_residual=add_residual,
        output=out,
        stream=stream,
    )


def engram_gate_bwd(
    grad_out: Tensor,
    hidden_states: Tensor,
    k: Tensor,
    v: Tensor,
    weight_fused: Tensor,
    dot: Tensor,
    gate_score: Tensor,
    rstd_x: Tensor,
    rstd_k: Tensor,
    clamp_value: float,
    *,
    add_residual: bool = True,
    stream: object = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the gradients of `hidden_states`, `k` and `v`, and the partial sums for `grad_w_reduce`."""
    return _backward(
        hidden_states=hidden_states,
        k=k,
        v=v,
        weight_fused=weight_fused,
        grad_out=grad_out,
        dot=dot,
        gate_score=gate_score,
        rstd_x=rstd_x,
        rstd_k=rstd_k,
        clamp_value=clamp_value,
        add_residual=add_residual,
        num_partials=_num_partials(),
        stream=stream,
    )
