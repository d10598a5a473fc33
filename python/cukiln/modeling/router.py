"""The router as an autograd function."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from cukiln import ArgumentError
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.moe import topk_gate_backward, topk_gate_forward


class Routes(NamedTuple):
    topk_idx: Tensor
    topk_weights: Tensor
    unmapped_topk_idx: Tensor
    scores_sum: Tensor | None
    """For a balancing loss: each sequence's sum of its tokens' normalised scores, (sequences, experts)."""


class TopkGateFn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        num_topk: int,
        sequences: int | None,
        factor: float,
        fixed: Tensor | None,
        options: dict[str, Any],
    ) -> tuple[Tensor, ...]:
        logical = (
            logits.new_empty((logits.shape[0], num_topk), dtype=torch.int64)
            if fixed is None
            else fixed.clone()
        )
        ids, weights, scores = topk_gate_forward(
            logits.contiguous(),
            num_topk,
            routed_scaling_factor=factor,
            unmapped_topk_idx=logical,
            with_scores=True,
            **options,
        )
        assert scores is not None, "with_scores"
        ctx.save_for_backward(scores, logical, weights)
        ctx.mark_non_differentiable(ids, logical)
        ctx.factor = factor
        if sequences is None:
            return ids, weights, logical
        # Masked and random tokens have no scores.
        totals = scores.sum(1, keepdim=True)
        shares = scores / totals.where(totals > 0, 1.0)
        return ids, weights, logical, shares.unflatten(0, (sequences, scores.shape[0] // sequences)).sum(1)

    @staticmethod
    @first_order
    def backward(
        ctx: Any, _: Tensor, grad_weights: Tensor, __: Tensor, grad_sums: Tensor | None = None
    ) -> tuple[Tensor | None, ...]:
        scores, logical, weights = ctx.saved_tensors
        routed = logical.shape[1]
        grad_logits = topk_gate_backward(
            scores,
            logical,
            weights[:, :routed],
            grad_weights.contiguous()[:, :routed],
            ctx.factor,
            grad_scores_sum=None if grad_sums is None else grad_sums.contiguous(),
        )
        return grad_logits, None, None, None, None, None


def topk_gate(
    logits: Tensor,
    num_topk: int,
    *,
    routed_scaling_factor: float = 1.0,
    num_sequences: int | None = None,
    fixed_topk_idx: Tensor | None = None,
    **options: Any,
) -> Routes:
    """Routes float32 logits (tokens, experts), with the options of `cukiln.moe.topk_gate_forward`.

    `fixed_topk_idx` has the experts of the tokens in `fix_routing_mask`. A bias gets no gradient.
    """
    if num_sequences is not None and (num_sequences <= 0 or logits.shape[0] % num_sequences != 0):
        raise ArgumentError(
            f"num_sequences is {num_sequences}; expected a divisor of the {logits.shape[0]} tokens"
        )
    if options.get("fix_routing_mask") is not None and fixed_topk_idx is None:
        raise ArgumentError("fix_routing_mask needs fixed_topk_idx")
    fix_sizes((logits, 1))
    ids, weights, logical, *sums = TopkGateFn.apply(
        logits, num_topk, num_sequences, routed_scaling_factor, fixed_topk_idx, options
    )
    return Routes(ids, weights, logical, sums[0] if sums else None)
