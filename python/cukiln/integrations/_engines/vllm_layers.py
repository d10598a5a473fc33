"""What the plug-in mixes into vLLM's linear layers. Each keeps its projections, weights and cache."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

from torch import Tensor

from cukiln.integrations._engines import kernels, vllm_step
from cukiln.integrations._engines.kernels import Prefill, Shape
from cukiln.integrations._engines.plugin import Plugin
from cukiln.integrations._engines.vllm_step import Norm, Step, Tokens


class Layer:
    """A layer that cuKiln declines keeps no `Prefill`, and runs vLLM's code."""

    rule: ClassVar[Literal["kda", "gdn"]]
    #: The methods that a subclass replaces, with the parameters that it expects of vLLM's.
    methods: ClassVar[dict[str, str]]
    #: Whether vLLM's methods are where its breakable graphs break.
    breaks_graphs: ClassVar[bool]

    # The plug-in sets these on each class that it makes.
    plugin: ClassVar[Plugin]
    forward_context: ClassVar[Callable[[], Any]]
    has_channels_first: ClassVar[bool]
    is_batch_invariant: ClassVar[bool]
    original: ClassVar[Any]

    _cukiln_shape: Shape
    _cukiln_prefill: Prefill | None = None

    def __init__(self, config: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        self.original.__init__(self, config, vllm_config, *args, **kwargs)
        limits = vllm_config.scheduler_config
        self.start_cukiln(limits.max_num_batched_tokens, limits.max_num_seqs)

    def start_cukiln(self: Any, max_tokens: int, max_sequences: int) -> None:
        """Runs while the model is built, so before any collective and before vLLM sizes its cache."""
        heads, value_heads, head_size, value_head_size = self._cukiln_heads()
        conv_state_dtype, state_dtype = self.get_state_dtype()[:2]
        shape = Shape(
            rule=self.rule,
            heads=heads,
            value_heads=value_heads,
            head_size=head_size,
            value_head_size=value_head_size,
            has_lower_bound=self._cukiln_gate_options().get("lower_bound") is not None,
            width=self.conv1d.weight.shape[-1],
            conv_activation=self.activation if self.rule == "gdn" else "silu",
            has_conv_bias=self.conv1d.bias is not None,
            dtype=self.model_config.dtype,
            conv_weight_dtype=self.conv1d.weight.dtype,
            conv_state_dtype=conv_state_dtype,
            state_dtype=state_dtype,
            device=self.A_log.device,
        )
        if self.cache_config.use_replayssm or self.cache_config.use_kda_recoverssm:
            return self.plugin.decline("ReplaySSM is on")
        if self.is_batch_invariant:
            return self.plugin.decline("VLLM_BATCH_INVARIANT is set")
        if reason := shape.objection():
            return self.plugin.decline(reason)
        output_norm = self._cukiln_norm() if self._cukiln_normalises() else None
        kernels.preload(vllm_step.manifest(shape, output_norm, self.num_spec > 0), shape.device)
        self._cukiln_shape = shape
        self._cukiln_prefill = kernels.shared_prefill(shape, max_tokens, max_sequences)
        self.plugin.log.info("cuKiln runs %s.", self.prefix)

    def _cukiln_plan(self: Any) -> Any:
        """None for a declined layer, and in the runs in which vLLM only measures memory."""
        plans = type(self).forward_context().attn_metadata
        return plans.get(self.prefix) if self._cukiln_prefill and isinstance(plans, dict) else None

    def _cukiln_run(self: Any, plan: Any, tokens: Tokens) -> None:
        self.plugin.begin_call("step")
        shape = self._cukiln_shape
        conv_pool, state_pool = self.kv_cache[:2]
        # Weights are read at each step, since a trainer may load new ones.
        dt_bias = self.dt_bias.float()
        gates = {
            "A_log": self.A_log.float().flatten(),
            "dt_bias": dt_bias.view(shape.value_heads, -1) if shape.rule == "kda" else dt_bias,
        }
        step = Step(
            shape=shape,
            prefill=self._cukiln_prefill,
            plan=plan,
            conv_weight=self.conv1d.weight.flatten(1),
            conv_bias=self.conv1d.bias,
            gates=gates | self._cukiln_gate_options(),
            output_norm=self._cukiln_norm(),
            conv_pool=conv_pool if self.has_channels_first else conv_pool.mT,
            state_pool=state_pool,
        )
        step.run(tokens)


class _KdaLayer(Layer):
    rule = "kda"
    breaks_graphs = True

    def _cukiln_heads(self: Any) -> tuple[int, int, int, int]:
        return self.local_num_heads, self.local_num_heads, self.head_dim, self.head_dim

    def _cukiln_norm(self: Any) -> Norm:
        return _norm_of(self.o_norm)


class KimiLayer(_KdaLayer):
    methods: ClassVar = {"_forward": "mixed_qkv g1 g2 beta core_attn_out"}

    def _cukiln_gate_options(self: Any) -> dict[str, Any]:
        return {"lower_bound": self.gate_lower_bound}

    def _cukiln_normalises(self) -> bool:
        return True

    def _forward(
        self, mixed_qkv: Tensor, g1: Tensor, g2: Tensor, beta: Tensor, core_attn_out: Tensor
    ) -> None:
        if (plan := self._cukiln_plan()) is None:
            return self.original._forward(self, mixed_qkv, g1, g2, beta, core_attn_out)
        self._cukiln_run(plan, Tokens(mixed_qkv, g1[0], beta[0], g2, core_attn_out[0]))


class GlmLayer(_KdaLayer):
    methods: ClassVar = {"_forward": "qkv_proj_states g1 beta core_attn_out g2"}

    def _cukiln_gate_options(self: Any) -> dict[str, Any]:
        return {"lower_bound": self.kda_lower_bound}

    def _cukiln_normalises(self: Any) -> bool:
        return self._norm_in_forward

    def _forward(
        self, qkv_proj_states: Tensor, g1: Tensor, beta: Tensor, core_attn_out: Tensor, g2: Tensor
    ) -> None:
        if (plan := self._cukiln_plan()) is None:
            return self.original._forward(self, qkv_proj_states, g1, beta, core_attn_out, g2)
        gate = g2 if self._cukiln_normalises() else None
        self._cukiln_run(plan, Tokens(qkv_proj_states, g1[0], beta[0], gate, core_attn_out[0]))


class QwenLayer(Layer):
    rule = "gdn"
    methods: ClassVar = {
        "_forward_core": "mixed_qkv b a core_attn_out",
        "_forward_core_fused_norm": "mixed_qkv b a output_gate core_attn_out",
    }
    # The custom operators that call these methods do.
    breaks_graphs = False

    def _cukiln_heads(self: Any) -> tuple[int, int, int, int]:
        heads, value_heads = self.num_k_heads // self.tp_size, self.num_v_heads // self.tp_size
        return heads, value_heads, self.head_k_dim, self.head_v_dim

    def _cukiln_gate_options(self: Any) -> dict[str, Any]:
        return {"allow_neg_eigval": self.beta_scale == 2}

    def _cukiln_norm(self: Any) -> Norm:
        return _norm_of(self.norm)

    def _cukiln_normalises(self: Any) -> bool:
        return self.enable_fused_gdn_spec_decode

    def _forward_core(self, mixed_qkv: Tensor, b: Tensor, a: Tensor, core_attn_out: Tensor) -> None:
        if (plan := self._cukiln_plan()) is None:
            return self.original._forward_core(self, mixed_qkv, b, a, core_attn_out)
        self._cukiln_run(plan, Tokens(mixed_qkv, a, b, None, core_attn_out))

    def _forward_core_fused_norm(
        self, mixed_qkv: Tensor, b: Tensor, a: Tensor, output_gate: Tensor, core_attn_out: Tensor
    ) -> None:
        if (plan := self._cukiln_plan()) is None:
            return self.original._forward_core_fused_norm(self, mixed_qkv, b, a, output_gate, core_attn_out)
        self._cukiln_run(plan, Tokens(mixed_qkv, a, b, output_gate, core_attn_out))


def _norm_of(layer: Any) -> Norm:
    return Norm(layer.weight, "silu" if layer.activation == "swish" else layer.activation, layer.eps)
