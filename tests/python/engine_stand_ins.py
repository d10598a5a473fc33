"""As much of vLLM and SGLang as their plug-ins touch. benchmarks/peers/engines tries the real ones."""

import dataclasses
import sys
from types import ModuleType, SimpleNamespace

import torch
from torch.nn import functional

from cukiln.torch.hybrid import causal_conv_ref, gated_rms_norm_ref
from cukiln.torch.kda import kda_recurrence

D, WIDTH, DRAFTS, SLOTS = 128, 4, 2, 24
GDN_LAYERS = "vllm.model_executor.layers.mamba.gdn"
LINEAR = "sglang.srt.layers.attention.linear"


class Weights:
    """A linear layer between its projections, and what it should compute for a whole sequence."""

    def __init__(self, rule, lower_bound=None):
        self.rule, self.lower_bound = rule, lower_bound
        self.heads, self.value_heads = (2, 2) if rule == "kda" else (2, 4)
        self.channels = (2 * self.heads + self.value_heads) * D
        self.gates = (self.value_heads, D) if rule == "kda" else (self.value_heads,)
        dtype = torch.float32 if rule == "kda" else torch.bfloat16
        self.conv, self.norm = self.normal(self.channels, WIDTH).to(dtype), self.normal(D)
        self.A_log = self.normal(self.value_heads).float() / 4
        self.dt_bias = (self.normal(*self.gates) - 5).to(dtype)

    def normal(self, *shape):
        return torch.randn(shape).bfloat16()

    def tokens(self, count):
        """x, g, beta and the norm's gate."""
        shapes = (self.channels,), self.gates, (self.value_heads,), (self.value_heads, D)
        return [self.normal(count, *shape) for shape in shapes]

    def reference(self, tokens, normalises):
        x, g, beta, gate = (tensor[None].double() for tensor in tokens)
        mixed, _ = causal_conv_ref(x, self.conv.double(), None, "silu")
        q, k, v = mixed.unflatten(2, (-1, D)).split([self.heads, self.heads, self.value_heads], 2)
        out, _ = kda_recurrence(q, k, v, g, beta, None, self.A_log, self.dt_bias, self.lower_bound)
        activation = "sigmoid" if self.rule == "kda" else "silu"
        return (gated_rms_norm_ref(out, gate, self.norm.double(), activation) if normalises else out)[0]


def install(monkeypatch, members):
    for name, contents in members.items():
        module = ModuleType(name)
        vars(module).update(contents)
        monkeypatch.setitem(sys.modules, name, module)


Plan = dataclasses.make_dataclass(
    "GDNAttentionMetadata",
    [
        (name, object, None)
        for name in """
            num_prefills num_prefill_tokens num_decodes num_decode_tokens num_spec_decodes
            num_spec_decode_tokens num_actual_tokens checkpoint has_initial_state spec_query_start_loc
            non_spec_query_start_loc spec_state_indices_tensor non_spec_state_indices_tensor spec_token_indx
            non_spec_token_indx num_accepted_tokens
        """.split()  # noqa: SIM905
    ],
)
Checkpoint = dataclasses.make_dataclass("Checkpoint", ["checkpoint_offsets", "state_indices"])


def vllm(monkeypatch):
    """Returns its layer classes, whose own methods only note that they ran, and its forward context."""
    replacements, context = {}, SimpleNamespace(attn_metadata=None, eager_breaks=0)

    class PluggableLayer:
        def __new__(cls, *args, **kwargs):
            return super().__new__(replacements.get(cls.__name__, cls))

        @staticmethod
        def register_oot(replacement, name):
            replacements[name] = replacement

        def __init__(self, weights, vllm_config, **changes):
            self.prefix, self.ran_itself, self.num_spec, self.tp_size = "layer", False, DRAFTS, 1
            self.model_config = SimpleNamespace(dtype=torch.bfloat16)
            self.cache_config = SimpleNamespace(use_replayssm=False, use_kda_recoverssm=False)
            self.conv1d = SimpleNamespace(weight=weights.conv[:, None], bias=None)
            self.A_log, self.dt_bias = weights.A_log, weights.dt_bias.flatten()
            self.gate_lower_bound = self.kda_lower_bound = weights.lower_bound
            self.local_num_heads = self.num_k_heads = weights.heads
            self.num_v_heads = weights.value_heads
            self.head_dim = self.head_k_dim = self.head_v_dim = D
            self.o_norm = SimpleNamespace(weight=weights.norm, activation="sigmoid", eps=1e-5)
            self.norm = SimpleNamespace(weight=weights.norm, activation="silu", eps=1e-5)
            self.activation, self.beta_scale, self.state_dtype = "silu", 1.0, torch.float32
            self.enable_fused_gdn_spec_decode, self._norm_in_forward = True, False
            vars(self).update(changes)
            # A page holds both states of a slot. Its bits are NaN in either dtype.
            conv_bytes, state_bytes = (
                (WIDTH - 1 + DRAFTS) * weights.channels * 2,
                weights.value_heads * D * D * 4,
            )
            self.pages = torch.full((SLOTS, conv_bytes + state_bytes), 255).byte()
            self.kv_cache = (
                self.pages[:, :conv_bytes].view(torch.bfloat16).unflatten(1, (-1, weights.channels)),
                self.pages[:, conv_bytes:].view(torch.float32).unflatten(1, (-1, D, D)),
            )

        def get_state_dtype(self):
            return torch.bfloat16, self.state_dtype

    class KimiGatedDeltaNetAttention(PluggableLayer):
        __module__ = f"{GDN_LAYERS}.kimi_gdn_linear_attn"

        def _forward(self, mixed_qkv, g1, g2, beta, core_attn_out):
            self.ran_itself = True

    class Glm5NextLinearAttention(PluggableLayer):
        __module__ = "vllm.models.glm5next.common.kda"

        def _forward(self, qkv_proj_states, g1, beta, core_attn_out, g2):
            self.ran_itself = True

    class QwenGatedDeltaNetAttention(PluggableLayer):
        __module__ = f"{GDN_LAYERS}.qwen_gdn_linear_attn"

        def _forward_core(self, mixed_qkv, b, a, core_attn_out):
            self.ran_itself = True

        def _forward_core_fused_norm(self, mixed_qkv, b, a, output_gate, core_attn_out):
            self.ran_itself = True

    def eager_break_during_capture(method):
        def counted(*args, **kwargs):
            context.eager_breaks += 1
            return method(*args, **kwargs)

        return counted

    modules = {
        "vllm": {"__version__": "0.36.2"},
        "vllm.envs": {"VLLM_BATCH_INVARIANT": False},
        "vllm.forward_context": {"get_forward_context": lambda: context},
        "vllm.compilation.breakable_cudagraph": {"eager_break_during_capture": eager_break_during_capture},
        "vllm.model_executor.custom_op": {"PluggableLayer": PluggableLayer, "op_registry_oot": replacements},
        "vllm.model_executor.layers.mamba.checkpoint": {"MambaPrefillCheckpointMetadata": Checkpoint},
        "vllm.model_executor.layers.mamba.mamba_utils": {"is_conv_state_dim_first": lambda: False},
        "vllm.v1.attention.backends.gdn_attn": {"GDNAttentionMetadata": Plan},
        "vllm.v1.attention.backends.utils": {"NULL_BLOCK_ID": 0},
    }
    install(monkeypatch, modules)
    return SimpleNamespace(
        kimi=KimiGatedDeltaNetAttention,
        glm=Glm5NextLinearAttention,
        qwen=QwenGatedDeltaNetAttention,
        context=context,
        replacements=replacements,
        config=SimpleNamespace(scheduler_config=SimpleNamespace(max_num_batched_tokens=4096, max_num_seqs=8)),
    )


# fmt: off
class TritonKDAKernel:
    def packed_decode(self, mixed_qkv, a, b, *, A_log, dt_bias, scale, ssm_states, cache_indices, num_v_heads,
                      head_v_dim, lower_bound=None, **kwargs):
        return "Triton's"

    def extend(self, q, k, v, g, beta, *, ssm_states, cache_indices, query_start_loc, A_log=None,
               dt_bias=None, lower_bound=None, beta_is_raw=False, return_intermediate_states=False, **kwargs):
        return "Triton's"


class TritonGDNKernel:
    def packed_decode(self, mixed_qkv, a, b, *, A_log, dt_bias, scale, ssm_states, cache_indices, num_v_heads,
                      head_v_dim, **kwargs):
        return "Triton's"

    def extend(self, q, k, v, g, beta, *, ssm_states, cache_indices, query_start_loc, inplace_update=True,
               use_qk_l2norm_in_kernel=True, out=None, output_indices=None, **kwargs):
        return "Triton's"
# fmt: on


class RadixLinearAttention:
    def __init__(self, weights):
        self.num_k_heads, self.num_v_heads = weights.heads, weights.value_heads
        self.head_k_dim = self.head_v_dim = D
        self.q_dim, self.k_dim, self.v_dim = weights.heads * D, weights.heads * D, weights.value_heads * D
        self.conv_weights, self.bias, self.activation = weights.conv, None, "silu"
        self.A_log, self.dt_bias, self.lower_bound = (
            weights.A_log,
            weights.dt_bias.flatten(),
            weights.lower_bound,
        )

    def activated(self, g, beta):
        """What SGLang passes to Gated DeltaNet's `extend`."""
        return -self.A_log.exp() * functional.softplus(g.float() + self.dt_bias), beta.float().sigmoid()


def sglang(monkeypatch):
    """Returns its settings, and `backend(weights, state_dtype)`. Hooks are applied as they are registered."""

    class Backend:
        def __init__(self, model_runner):
            self.state_pool, self.req_to_token_pool = model_runner.state_pool, SimpleNamespace(size=8)
            kernel = self.triton()
            self.kernel_dispatcher = SimpleNamespace(extend_kernel=kernel, decode_kernel=kernel)

    class KDAAttnBackend(Backend):
        triton = TritonKDAKernel

        def _convolve_prefill(
            self, layer, forward_batch, mixed_qkv, conv_states, cache_indices, block_table=None
        ):
            return "SGLang's"

    class GDNAttnBackend(Backend):
        triton = TritonGDNKernel

        def _convolve_prefill(self, layer, forward_batch, mixed_qkv, conv_states, cache_indices):
            return "SGLang's"

    def register(target, hook, hook_type):
        path, name = target.rsplit(".", 1)
        module, member = path.rsplit(".", 1)
        owner = sys.modules.get(path) or getattr(sys.modules[module], member)
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: hook(original, *args, **kwargs))

    def backend(weights, state_dtype=torch.float32):
        layer = RadixLinearAttention(weights)
        pools = SimpleNamespace(
            conv=[weights.normal(SLOTS, WIDTH - 1, weights.channels).mT],
            temporal=torch.zeros(SLOTS, weights.value_heads, D, D, dtype=state_dtype),
        )
        runner = SimpleNamespace(
            model=SimpleNamespace(modules=lambda: [object(), layer]),
            dtype=torch.bfloat16,
            state_pool=SimpleNamespace(mamba_cache=pools),
        )
        return (KDAAttnBackend if weights.rule == "kda" else GDNAttnBackend)(runner), layer, pools

    settings = SimpleNamespace(enable_deterministic_inference=False)
    modules = {
        "sglang": {"__version__": "1.0.1"},
        "sglang.kernels.ops.attention.fla.chunk_delta_h": {"CHUNK_SIZE": 64},
        "sglang.srt.layers.radix_linear_attention": {"RadixLinearAttention": RadixLinearAttention},
        "sglang.srt.plugins.hook_registry": {
            "HookRegistry": SimpleNamespace(register=register),
            "HookType": SimpleNamespace(AROUND="around"),
        },
        "sglang.srt.runtime_context": {
            "get_exec": lambda: SimpleNamespace(deterministic=settings),
            "get_schedule": lambda: SimpleNamespace(chunked_prefill_size=-1, max_prefill_tokens=4096),
        },
        f"{LINEAR}.kda_backend": {"KDAAttnBackend": KDAAttnBackend},
        f"{LINEAR}.gdn_backend": {
            "GDNAttnBackend": GDNAttnBackend,
            "use_track_state_snapshot": lambda kernel: False,
        },
        f"{LINEAR}.kernels.kda_triton": {"TritonKDAKernel": TritonKDAKernel},
        f"{LINEAR}.kernels.gdn_triton": {"TritonGDNKernel": TritonGDNKernel},
    }
    install(monkeypatch, modules)
    return SimpleNamespace(backend=backend, settings=settings)
