"""Kimi Delta Attention and Gated DeltaNet as autograd functions; see docs/delta-training.md."""

from typing import Any

import torch
from torch import Tensor

from cukiln import gdn, kda
from cukiln._errors import ArgumentError
from cukiln._streams import readable
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.modeling._context_parallel import states_from_other_ranks

_STRETCH_TOKENS = 64


def new_saved(v: Tensor, cu_seqlens: Tensor | None = None) -> Tensor:
    """Room for what `fwd` can save for `bwd`."""
    batch, tokens, heads, size = v.shape
    if cu_seqlens is None:
        records = batch * ((tokens + _STRETCH_TOKENS - 1) // _STRETCH_TOKENS)
    else:
        records = tokens // _STRETCH_TOKENS + len(cu_seqlens) - 1
    return v.new_empty(records, heads, size + _STRETCH_TOKENS, size)


class DeltaRuleFn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        g: Tensor,
        beta: Tensor,
        A_log: Tensor | None,
        dt_bias: Tensor | None,
        initial_state: Tensor | None,
        cu_seqlens: Tensor | None,
        options: dict[str, Any],
        state_v_first: bool,
        output_final_state: bool,
        saves: bool,
        cp_context: Any,
    ) -> Any:
        rule = gdn if g.dim() == 3 else kda
        inputs = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "A_log": A_log, "dt_bias": dt_bias} | options
        if cp_context is not None:
            initial_state = states_from_other_ranks(rule.summarise, inputs, cp_context, reverse=False)
        # Tokens in no sequence are not written.
        out = v.new_empty(v.shape) if cu_seqlens is None else v.new_zeros(v.shape)
        final_state = None
        if output_final_state:
            sequences = len(v) if cu_seqlens is None else len(cu_seqlens) - 1
            dtype = torch.float32 if initial_state is None else initial_state.dtype
            final_state = v.new_empty(sequences, *v.shape[2:], v.shape[3], dtype=dtype)
        saved = new_saved(v, cu_seqlens) if saves else None
        rule.fwd(
            **inputs,
            out=out,
            initial_state=initial_state,
            final_state=final_state,
            cu_seqlens=cu_seqlens,
            state_v_first=state_v_first,
            saved=saved,
        )
        ctx.save_for_backward(q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens, saved)
        ctx.options, ctx.state_v_first, ctx.cp_context = options, state_v_first, cp_context
        return out if final_state is None else (out, final_state)

    @staticmethod
    @first_order
    def backward(
        ctx: Any, grad_out: Tensor, grad_final_state: Tensor | None = None
    ) -> tuple[Tensor | None, ...]:
        q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens, saved = ctx.saved_tensors
        rule = gdn if g.dim() == 3 else kda
        inputs = {
            "q": q,
            "k": k,
            "v": v,
            "g": g,
            "beta": beta,
            "A_log": A_log,
            "dt_bias": dt_bias,
        } | ctx.options
        grad_out = readable(grad_out)
        if ctx.cp_context is not None:
            grad_final_state = states_from_other_ranks(
                rule.summarise, inputs | {"v": grad_out}, ctx.cp_context, reverse=True
            )
        *grads, grad_initial_state = rule.bwd(
            grad_out,
            **inputs,
            cu_seqlens=cu_seqlens,
            grad_final_state=None if grad_final_state is None else readable(grad_final_state.contiguous()),
            initial_state=initial_state,
            state_v_first=ctx.state_v_first,
            saved=saved,
        )
        return (
            *grads,
            grad_initial_state if ctx.cp_context is None else None,
            None,
            None,
            None,
            None,
            None,
            None,
        )


def delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    scale: float | None = None,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = True,
    use_gate_in_kernel: bool = True,
    use_beta_sigmoid_in_kernel: bool = True,
    allow_neg_eigval: bool = False,
    state_v_first: bool = True,
    recompute: bool = False,
    cp_context: Any = None,
) -> tuple[Tensor, Tensor | None]:
    """The outputs and final states of `kda.fwd`, or of `gdn.fwd` if `g` is shaped like `beta`.

    `recompute` keeps only the inputs for the backward pass. `cp_context`, from flash-linear-attention's
    `build_cp_context`, makes the tensors one rank's part of longer sequences.
    """
    if v.dim() != 4:
        raise ArgumentError(f"v has shape {tuple(v.shape)}; expected (batch, tokens, heads, size)")
    if cp_context is not None:
        if initial_state is not None or output_final_state:
            raise ArgumentError("cp_context excludes initial_state and output_final_state")
        cu_seqlens, state_v_first = cp_context.cu_seqlens, True
    tensors = (q, k, v, g, beta, A_log, dt_bias, initial_state)
    fix_sizes(
        (q, 2), (k, 2), (v, 2), (g, g.dim() - 2), (beta, 1), (A_log, 1), (dt_bias, 2), (initial_state, 3)
    )
    options = {
        "scale": scale,
        "lower_bound": lower_bound,
        "use_qk_l2norm_in_kernel": use_qk_l2norm_in_kernel,
        "use_gate_in_kernel": use_gate_in_kernel,
        "use_beta_sigmoid_in_kernel": use_beta_sigmoid_in_kernel,
        "allow_neg_eigval": allow_neg_eigval,
    }
    saves = (
        not recompute and torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
    )
    results = DeltaRuleFn.apply(
        *tensors, cu_seqlens, options, state_v_first, output_final_state, saves, cp_context
    )
    return results if output_final_state else (results, None)
