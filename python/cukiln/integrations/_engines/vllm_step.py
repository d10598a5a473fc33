"""One step of one linear layer, as vLLM's `GDNAttentionMetadata` plans it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

import cukiln
from cukiln import conv, norm
from cukiln.integrations._engines.kernels import DTYPE_NAMES, Entry, Prefill, Shape

PADDING_SLOT = 0


class Norm(NamedTuple):
    weight: Tensor
    activation: str
    eps: float


class Tokens(NamedTuple):
    """Each has a row for every token. With `gate`, the results are normalised."""

    x: Tensor
    g: Tensor
    beta: Tensor
    gate: Tensor | None
    out: Tensor

    def at(self, index: Any) -> Tokens:
        gate = None if self.gate is None else self.gate[index]
        return Tokens(self.x[index], self.g[index], self.beta[index], gate, self.out[index])

    def gather(self, rows: Tensor) -> Tokens:
        x, g, beta = (tensor.index_select(0, rows) for tensor in (self.x, self.g, self.beta))
        gate = None if self.gate is None else self.gate.index_select(0, rows)
        return Tokens(x, g, beta, gate, self.out.new_empty(len(rows), *self.out.shape[1:]))


def manifest(shape: Shape, output_norm: Norm | None, has_drafts: bool) -> list[Entry]:
    """Every kernel that `Step` can launch."""
    entries = [
        shape.convolution_entry("causal_fwd"),
        shape.convolution_entry(
            "causal_update", has_num_accepted_tokens=[False, True] if has_drafts else False
        ),
        shape.recurrence_entry("fwd"),
        shape.recurrence_entry("decode"),
    ]
    if output_norm is None:
        return entries
    weight_dtype = DTYPE_NAMES[output_norm.weight.dtype]
    fused = shape.recurrence_entry(
        "fused_decode",
        channels=shape.channels,
        width=shape.width,
        conv_weight_dtype=DTYPE_NAMES[shape.conv_weight_dtype],
        conv_state_dtype=DTYPE_NAMES[shape.conv_state_dtype],
        norm_weight_dtype=weight_dtype,
        activation=output_norm.activation,
        has_drafts=[False, True] if has_drafts else False,
    )
    alone = {
        "op": "norm.gated_fwd",
        "head_size": shape.head_size,
        "dtype": DTYPE_NAMES[shape.dtype],
        "weight_dtype": weight_dtype,
        "has_weight": True,
        "activation": output_norm.activation,
    }
    return [*entries, fused, alone]


@dataclass
class Step:
    shape: Shape
    prefill: Prefill
    #: vLLM's metadata.
    plan: Any
    conv_weight: Tensor
    conv_bias: Tensor | None
    #: The rule's A_log, dt_bias, lower_bound and allow_neg_eigval.
    gates: dict[str, Any]
    output_norm: Norm
    #: (slots, channels, width - 1 + drafts)
    conv_pool: Tensor
    state_pool: Tensor

    def run(self, tokens: Tokens) -> None:
        plan = self.plan
        tokens = tokens.at(slice(plan.num_actual_tokens))
        if plan.num_spec_decodes == 0:
            return self._run_plain(tokens)
        if plan.num_prefills + plan.num_decodes == 0:
            return self._run_drafts(tokens)
        # Kimi K3's plan says where each kind of token begins, if the kinds are not interleaved.
        if getattr(plan, "spec_token_start", None) is not None:
            first = plan.spec_token_start
            self._run_drafts(tokens.at(slice(first, first + plan.num_spec_decode_tokens)))
            return self._run_plain(tokens.at(slice(plan.non_spec_token_start, None)))
        for run, rows in (
            (self._run_drafts, plan.spec_token_indx),
            (self._run_plain, plan.non_spec_token_indx),
        ):
            gathered = tokens.gather(rows)
            run(gathered)
            tokens.out.index_copy_(0, rows, gathered.out)

    @property
    def _history(self) -> Tensor:
        """Outside a step with drafts, vLLM keeps a sequence's latest inputs in the first columns."""
        return self.conv_pool[..., : self.shape.width - 1]

    def _run_plain(self, tokens: Tokens) -> None:
        """Decodes come first, then prefills, then padding."""
        plan = self.plan
        decodes = min(plan.num_decodes, plan.num_decode_tokens)
        if decodes > 0:
            slots = plan.non_spec_state_indices_tensor[:decodes]
            self._decode(tokens.at((slice(decodes), None)), self._history, slots)
        if plan.num_prefills > 0:
            first = plan.num_decode_tokens
            self._prefill(tokens.at((None, slice(first, first + plan.num_prefill_tokens))))

    def _run_drafts(self, tokens: Tokens) -> None:
        plan, count = self.plan, self.plan.num_spec_decodes
        slots = plan.spec_state_indices_tensor[:count]
        self._decode(
            tokens.at(None),
            self.conv_pool,
            slots,
            cu_seqlens=plan.spec_query_start_loc[: count + 1],
            num_accepted_tokens=plan.num_accepted_tokens[:count].to(slots.dtype),
        )

    def _decode(self, tokens: Tokens, conv_pool: Tensor, slots: Tensor, **drafts: Any) -> None:
        rule = getattr(cukiln, self.shape.rule)
        common = {"state_pool": self.state_pool, "state_indices": slots, "padding_slot": PADDING_SLOT}
        common |= self.gates | drafts
        if tokens.gate is not None:
            rule.fused_decode(
                tokens.x,
                tokens.g,
                tokens.beta,
                tokens.gate,
                self.conv_weight,
                self.output_norm.weight,
                conv_pool,
                conv_bias=self.conv_bias,
                activation=self.output_norm.activation,
                eps=self.output_norm.eps,
                out=tokens.out,
                **common,
            )
            return
        mixed = self._convolve_few(tokens.x, conv_pool, slots[:, 0] if drafts else slots, **drafts)
        rule.decode(*self.shape.split(mixed), tokens.g, tokens.beta, out=tokens.out, **common)

    def _convolve_few(self, x: Tensor, pool: Tensor, slots: Tensor, **drafts: Any) -> Tensor:
        return conv.causal_update(
            x, pool, self.conv_weight, self.conv_bias, "silu", slots, padding_slot=PADDING_SLOT, **drafts
        )

    def _prefill(self, tokens: Tokens) -> None:
        plan = self.plan
        rows = slice(plan.num_decodes, plan.num_decodes + plan.num_prefills)
        offsets = plan.non_spec_query_start_loc[rows.start : rows.stop + 1]
        if plan.num_decode_tokens > 0:
            offsets = offsets - plan.num_decode_tokens
        slots = plan.non_spec_state_indices_tensor[rows]
        sequences: dict[str, Any] = {
            "cu_seqlens": offsets,
            "state_indices": slots,
            # A reused slot still holds its last owner's state.
            "initial_state_indices": torch.where(plan.has_initial_state[rows], slots, PADDING_SLOT),
            "padding_slot": PADDING_SLOT,
        }
        mixed, _ = conv.causal_fwd(
            tokens.x, self.conv_weight, self.conv_bias, "silu", state_pool=self._history, **sequences
        )
        if plan.checkpoint is not None:
            positions = plan.checkpoint.checkpoint_offsets[rows, None].to(slots.dtype)
            targets = plan.checkpoint.state_indices[rows, None].to(slots.dtype)
            targets = torch.where(positions > 0, targets, PADDING_SLOT)
            self._save_windows(tokens.x[0], offsets[:-1, None] + positions, targets[:, 0])
            sequences |= {
                "checkpoints": self.state_pool,
                "checkpoint_positions": positions,
                "checkpoint_indices": targets,
            }
        q, k, v = self.shape.split(mixed)
        self.prefill(
            q=q,
            k=k,
            v=v,
            g=tokens.g,
            beta=tokens.beta,
            out=tokens.out,
            state_pool=self.state_pool,
            **self.gates,
            **sequences,
        )
        if tokens.gate is not None:
            norm.gated_fwd(tokens.out, tokens.gate, *self.output_norm, out=tokens.out)

    def _save_windows(self, x: Tensor, ends: Tensor, slots: Tensor) -> None:
        """The convolution has no checkpoints, but passing it the inputs before one fills that slot."""
        rows = ends + torch.arange(1 - self.shape.width, 0, device=x.device)
        self._convolve_few(x[rows.clamp_(min=0)], self._history, slots)
