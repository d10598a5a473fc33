"""The router, the experts and the dense feed-forward layer."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from transformers.activations import SiLUActivation

from cukiln import gemm, moe
from cukiln._rules import Rule
from cukiln._streams import readable
from cukiln.integrations.transformers._constants import no_bias
from cukiln.integrations.transformers._replacement import (
    Replacement,
    are_plain,
    are_whole,
    is_unobserved,
    needs_gradients,
)

_MOST_EXPERTS = 1024
_MOST_CHOSEN = _MOST_GROUPS = 32


def _product_rules(activation: object, *weights: Tensor) -> Iterator[Rule]:
    yield type(activation) in (SiLUActivation, torch.nn.SiLU), "its activation is not SiLU"
    yield all(weight.dtype == torch.bfloat16 for weight in weights), "it is not in bfloat16"
    yield (
        all(size % 8 == 0 for weight in weights for size in weight.shape[-2:]),
        "its widths are not multiples of 8",
    )
    # Offsets cannot be traced.
    yield (
        torch.compiler.is_compiling() or all(weight.storage_offset() % 8 == 0 for weight in weights),
        "its weights are not on 16 bytes",
    )


def _mlp_rules(mlp: Any) -> Iterator[Rule]:
    projections = (mlp.gate_proj, mlp.up_proj, mlp.down_proj)
    yield are_plain(*projections), "a projection is sharded or quantised, or has hooks or a wrapper"
    yield from _product_rules(mlp.act_fn, *(projection.weight for projection in projections))


def _inference_rules(module: Any, args: tuple[Any, ...]) -> Iterator[Rule]:
    yield len(args) == 1, "its arguments are not the known ones"
    yield not needs_gradients(args[0], module), "it needs gradients"
    yield args[0].dtype == torch.bfloat16, "its input is not in bfloat16"
    yield (
        not torch.is_autocast_enabled() or torch.get_autocast_dtype("cuda") == torch.bfloat16,
        "autocast has another dtype",
    )


class DenseMlp(Replacement):
    work = "SwiGLU in its product"

    def module_rules(self) -> Iterator[Rule]:
        return _mlp_rules(self.module)

    def call_rules(self, *args: Any, **kwargs: Any) -> Iterator[Rule]:
        return _inference_rules(self.module, args)

    def run(self, x: Tensor) -> Tensor:
        mlp = self.module
        gated = gemm.bf16(readable(x.reshape(-1, x.shape[-1])), mlp.gate_proj.weight, up=mlp.up_proj.weight)
        return mlp.down_proj(gated).view(x.shape)


class Router(Replacement):
    """Kimi-Linear's has a sigmoid, a bias and groups, and Qwen's a softmax."""

    work = "router"

    def module_rules(self) -> Iterator[Rule]:
        router = self.module
        yield are_whole(router.weight), "its weight is sharded or quantised"
        yield getattr(router, "norm_topk_prob", True), "it does not normalise its weights"
        yield router.num_experts <= _MOST_EXPERTS and router.top_k <= _MOST_CHOSEN, "it has too many experts"
        if self._is_kimi():
            yield router.num_group <= _MOST_GROUPS, "it has too many groups"
            yield (
                router.top_k * router.num_group <= router.topk_group * router.num_experts,
                "its groups are too small",
            )

    def call_rules(self, *args: Any, **kwargs: Any) -> Iterator[Rule]:
        yield len(args) == 1, "its arguments are not the known ones"

    def run(self, hidden_states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        router = self.module
        x = hidden_states.reshape(-1, router.hidden_dim)
        if self._is_kimi():
            logits = linear(x.float(), router.weight.float())
            kept_groups, groups = (
                (router.topk_group, router.num_group) if router.topk_group < router.num_group else (0, 0)
            )
            ids, weights = moe.top2_sum_gate(
                _routable(logits),
                router.e_score_correction_bias.detach().float(),
                router.top_k,
                kept_groups,
                groups,
                routed_scaling_factor=router.routed_scaling_factor,
            )
        else:
            logits = linear(x, router.weight)
            ids, weights = moe.top2_sum_gate(
                _routable(logits), no_bias(logits), router.top_k, scoring_func="softmax"
            )
        if logits.requires_grad:
            weights = self._differentiable_weights(logits.gather(1, ids).float())
        # transformers' experts take float32 weights too.
        return logits, weights, ids

    def _differentiable_weights(self, chosen: Tensor) -> Tensor:
        if not self._is_kimi():
            return chosen.softmax(1)
        scores = chosen.sigmoid()
        return scores * (self.module.routed_scaling_factor / (scores.sum(1, keepdim=True) + 1e-20))

    def _is_kimi(self) -> bool:
        return hasattr(self.module, "e_score_correction_bias")


def _routable(logits: Tensor) -> Tensor:
    return logits.detach() if logits.dtype == torch.bfloat16 else logits.detach().float()


class ExpertBlock(Replacement):
    work = "experts"

    def module_rules(self) -> Iterator[Rule]:
        experts = self.module.experts
        yield is_unobserved(experts, self._shared()), "they have hooks or a wrapper"
        yield are_whole(experts.gate_up_proj, experts.down_proj), "they are sharded or quantised"
        yield (
            len(experts.down_proj) == self.module.gate.num_experts <= _MOST_EXPERTS,
            "they are spread over GPUs, or too many",
        )
        yield from _product_rules(experts.act_fn, experts.gate_up_proj, experts.down_proj)
        yield from _mlp_rules(self._shared())

    def call_rules(self, *args: Any, **kwargs: Any) -> Iterator[Rule]:
        return _inference_rules(self.module, args)

    def run(self, hidden_states: Tensor) -> Tensor:
        block, shared = self.module, self._shared()
        x = readable(hidden_states.reshape(-1, hidden_states.shape[-1]))
        _, weights, ids = block.gate(x)
        out = moe.experts(
            x,
            ids,
            weights.float(),
            block.experts.gate_up_proj,
            block.experts.down_proj,
            shared_gate_proj=shared.gate_proj.weight,
            shared_up_proj=shared.up_proj.weight,
            shared_down_proj=shared.down_proj.weight,
            shared_logits=block.shared_expert_gate(x).view(-1)
            if hasattr(block, "shared_expert_gate")
            else None,
        )
        return out.view(hidden_states.shape)

    def _shared(self) -> Any:
        return (
            self.module.shared_expert if hasattr(self.module, "shared_expert") else self.module.shared_experts
        )
