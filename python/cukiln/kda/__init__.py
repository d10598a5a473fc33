"""Kimi Delta Attention, forward. `fwd` takes the arguments of `flash_kda.fwd`; see docs/kda.md."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cukiln import ArgumentError, Operation

if TYPE_CHECKING:
    from torch import Tensor

    from cukiln.kda._fla import CukilnBackend

__all__ = ["decode", "fwd", "register_fla_backend"]

_fwd = Operation("kda.fwd")
_decode = Operation("kda.decode")


def _state_arguments(initial_state: Tensor | None, final_state: Tensor | None) -> dict[str, Any]:
    return {
        "initial_state": initial_state,
        "final_state": final_state,
        "output_final_state": final_state is not None,
        "state_dtype": None if final_state is None else final_state.dtype,
    }


def fwd(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None,
    out: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    initial_state: Tensor | None = None,
    final_state: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    *,
    use_qk_l2norm_in_kernel: bool = True,
    use_gate_in_kernel: bool = True,
    use_beta_sigmoid_in_kernel: bool = True,
    allow_neg_eigval: bool = False,
    state_v_first: bool = True,
    state_pool: Tensor | None = None,
    state_indices: Tensor | None = None,
    initial_state_indices: Tensor | None = None,
    checkpoints: Tensor | None = None,
    checkpoint_positions: Tensor | None = None,
    checkpoint_indices: Tensor | None = None,
    piece_tokens: int | None = None,
    padding_slot: int | None = None,
    workspace: Tensor | None = None,
    stream: object = None,
) -> None:
    """Runs whole sequences in chunks, and writes `out` and the states that are asked for.

    Without `lower_bound` the gate is the softplus one.
    """
    if out is None:
        raise ArgumentError("kda.fwd: out is None; expected a tensor of the shape of v")
    _fwd(
        q=q,
        k=k,
        v=v,
        g=g,
        beta=beta,
        scale=scale,
        out=out,
        A_log=A_log,
        dt_bias=dt_bias,
        lower_bound=lower_bound,
        cu_seqlens=cu_seqlens,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        use_gate_in_kernel=use_gate_in_kernel,
        use_beta_sigmoid_in_kernel=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first,
        state_pool=state_pool,
        state_indices=state_indices,
        initial_state_indices=initial_state_indices,
        checkpoints=checkpoints,
        checkpoint_positions=checkpoint_positions,
        checkpoint_indices=checkpoint_indices,
        piece_tokens=piece_tokens,
        padding_slot=padding_slot,
        workspace=workspace,
        stream=stream,
        **_state_arguments(initial_state, final_state),
    )


def decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    out: Tensor | None = None,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    initial_state: Tensor | None = None,
    final_state: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    *,
    use_qk_l2norm_in_kernel: bool = True,
    use_gate_in_kernel: bool = True,
    use_beta_sigmoid_in_kernel: bool = True,
    allow_neg_eigval: bool = False,
    state_v_first: bool = True,
    state_pool: Tensor | None = None,
    state_indices: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    padding_slot: int | None = None,
    stream: object = None,
) -> Tensor:
    """Runs a few tokens of each sequence in float32, updates the states and returns the outputs.

    A sequence whose slot is negative or `padding_slot` gets zeros and changes no state.
    """
    return _decode(
        q=q,
        k=k,
        v=v,
        g=g,
        beta=beta,
        scale=scale,
        out=out,
        A_log=A_log,
        dt_bias=dt_bias,
        lower_bound=lower_bound,
        cu_seqlens=cu_seqlens,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        use_gate_in_kernel=use_gate_in_kernel,
        use_beta_sigmoid_in_kernel=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first,
        state_pool=state_pool,
        state_indices=state_indices,
        num_accepted_tokens=num_accepted_tokens,
        padding_slot=padding_slot,
        stream=stream,
        **_state_arguments(initial_state, final_state),
    )[0]


def register_fla_backend() -> CukilnBackend:
    """Makes flash-linear-attention's `chunk_kda` and `fused_recurrent_kda` run on cuKiln where they can.

    Returns the back end, whose `calls` and `declined` count what it ran and why it left the rest.
    """
    from cukiln.kda._fla import register

    return register()
