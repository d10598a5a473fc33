"""A recorded layer of each engine, made again on a GPU with or without the plug-in."""

from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from alone import Importer, blank, is_blank
from recording import Player
from torch import Tensor

from cukiln.integrations import sglang, vllm

DEVICE = "cuda"
MAX_TOKENS, MAX_SEQUENCES = 8192, 64


def class_for(name: str) -> Any:
    kind = resolve_name(name)
    return SimpleNamespace if is_blank(kind) else kind


def set_gates(layer: Any) -> None:
    """Slow enough that a state still matters hundreds of tokens later."""
    layer.A_log.mul_(0.5)
    layer.dt_bias.sub_(5)


class Side:
    plugin: ClassVar[Any]
    #: The convolution's and the recurrence's.
    pools: tuple[Tensor, Tensor]

    @staticmethod
    def load(folder: Path, release: str) -> None:
        raise NotImplementedError

    def __init__(self, model: dict[str, Any], with_cukiln: bool) -> None:
        raise NotImplementedError

    def run(self, step: dict[str, Any]) -> Tensor:
        """A row of outputs for each token that the engine reads."""
        raise NotImplementedError

    def is_taken(self, step: dict[str, Any]) -> bool:
        return True


class Vllm(Side):
    plugin = vllm.plugin
    context = SimpleNamespace(attn_metadata=None)

    @staticmethod
    def load(folder: Path, release: str) -> None:
        platform = blank("current_platform")
        platform.is_cuda = platform.is_cuda_alike = lambda: True
        platform.has_device_capability = lambda wanted: (
            torch.cuda.get_device_capability() >= divmod(wanted, 10)
        )
        platform.get_device_name = torch.cuda.get_device_name
        platform.device_type = DEVICE
        triton = import_module("triton")
        workspace = SimpleNamespace(
            get_simultaneous=lambda *specs: [
                torch.empty(size, dtype=kind, device=DEVICE) for size, kind in specs
            ]
        )
        layers, models = "vllm.model_executor.layers.mamba", "vllm.models"
        real = [
            *("vllm.envs", "vllm.utils.math_utils", "vllm.triton_utils.dispatcher"),
            *("vllm.model_executor.custom_op", "vllm.model_executor.warmup.jit_warmup"),
            *("vllm.third_party.flash_linear_attention", "vllm.v1.attention.backends.gdn_attn"),
            *(f"{layers}.{name}" for name in ("gdn", "checkpoint", "kda_checkpoint", "mamba_utils")),
            *(
                f"{layers}.ops.{name}"
                for name in ("causal_conv1d", "gather_initial_states", "scatter_states")
            ),
            *(f"{models}.kimi_k3.nvidia.{name}" for name in ("kda", "ops.third_party.kda", "ops.kda_conv")),
            *(f"{models}.glm5next.{name}" for name in ("common.kda", "nvidia.ops.third_party.kda")),
        ]
        given: dict[str, dict[str, Any]] = {
            "vllm": {"__version__": release},
            "vllm.platforms": {"current_platform": platform},
            "vllm.forward_context": {"get_forward_context": lambda: Vllm.context},
            "vllm.triton_utils": {
                "HAS_TRITON": True,
                "triton": triton,
                "tl": triton.language,
                "tldevice": import_module("triton.language.extra.libdevice"),
            },
            "vllm.utils.gpu_sync_debug": {"gpu_sync_allowed": import_module("contextlib").nullcontext},
            "vllm.utils.platform_utils": {
                "num_compute_units": lambda *_: torch.cuda.get_device_properties(0).multi_processor_count
            },
            "vllm.utils.torch_utils": {
                "get_kv_cache_torch_dtype": lambda _, model_dtype: model_dtype,
                "async_tensor_h2d": lambda data, device, dtype=None: torch.as_tensor(data, dtype=dtype).to(
                    device
                ),
            },
            "vllm.v1.attention.backends.utils": {"NULL_BLOCK_ID": 0, "PAD_SLOT_ID": -1},
            "vllm.v1.worker.workspace": {"current_workspace_manager": lambda: workspace},
        }
        Importer(folder, ["vllm", "transformers"], real, given)
        vllm.register()

    def __init__(self, model: dict[str, Any], with_cukiln: bool) -> None:
        self._play = Player(DEVICE, class_for)
        self._layer = self._play(model["layer"])
        self.pools = self._layer.kv_cache
        set_gates(self._layer)
        if with_cukiln:
            self._layer.start_cukiln(MAX_TOKENS, MAX_SEQUENCES)
            return
        self._layer.__class__ = self._layer.original
        # On the CPU these chose their PyTorch forms.
        if hasattr(self._layer, "o_norm"):
            self._layer.o_norm._forward_method = self._layer.o_norm.forward_cuda
        else:
            self._layer.chunk_gated_delta_rule._forward_method = (
                self._layer.chunk_gated_delta_rule.forward_native
            )

    def run(self, step: dict[str, Any]) -> Tensor:
        self.context.attn_metadata = {self._layer.prefix: self._play(step["plan"])}
        arguments = self._play(step["arguments"])
        getattr(self._layer, step["method"])(*arguments)
        out = arguments[step["out"]]
        return out.view(-1, *out.shape[-2:])[: step["tokens"]]


class Sglang(Side):
    plugin = sglang.plugin

    @staticmethod
    def load(folder: Path, release: str) -> None:
        attention, operations = "sglang.srt.layers.attention", "sglang.kernels.ops"
        real = [
            *("sglang.srt.environ", "sglang.srt.plugins.hook_registry", "sglang.srt.layers.radix_linear"),
            "sglang.srt.model_executor.forward_mode",
            f"{attention}.hybrid_linear_attn_backend",
            *(f"{attention}.linear.{name}" for name in ("kda_backend", "gdn_backend", "utils")),
            *(f"{attention}.linear.{rule}_prefill_graph" for rule in ("kda", "gdn")),
            *(
                f"{attention}.linear.kernels.{name}"
                for name in ("kda_triton", "gdn_triton", "kernel_backend")
            ),
            *(f"{operations}.attention.{name}" for name in ("fla", "triton_gdn_fused_proj")),
            *(f"{operations}.attention.linear.fused_{name}" for name in ("gdn_gating", "sigmoid_gating")),
            *(
                f"{operations}.mamba.{name}"
                for name in ("causal_conv1d_triton", "kda_prefill", "gdn_prefill")
            ),
        ]
        triton_only = type(
            "BaseFusedOp", (), {"__call__": lambda op, *args, **kw: op.forward_triton(*args, **kw)}
        )
        given: dict[str, dict[str, Any]] = {
            "sglang": {"__version__": release},
            "sglang.kernels.fused_op": {"BaseFusedOp": triton_only},
            "sglang.srt.mem_cache.memory_pool": {
                "MambaPool": SimpleNamespace(State=object, SpeculativeState=object)
            },
            "sglang.srt.utils": {"is_cuda": lambda: True},
            "sglang.srt.utils.common": {"torch_release": tuple(map(int, torch.__version__.split(".")[:2]))},
        }
        Importer(folder, ["sglang", "msgspec"], real, given)
        # Its wrapper, which is not loaded, would choose the same.
        backend = vars(import_module(f"{attention}.linear.gdn_backend"))
        backend["causal_conv1d_fn"] = backend["causal_conv1d_fn_triton"]
        sglang.register()
        import_module("sglang.srt.plugins.hook_registry").HookRegistry.apply_hooks()

    def __init__(self, model: dict[str, Any], with_cukiln: bool) -> None:
        self._play = Player(DEVICE, lambda name: SimpleNamespace if "MambaPool." in name else class_for(name))
        self._backend, self._layer, cache = self._play(
            [model[name] for name in ("backend", "layer", "pools")]
        )
        self.pools = cache.conv[0], cache.temporal
        set_gates(self._layer)
        backend = self._backend
        backend.device, backend.state_layer_cache = DEVICE, lambda _: cache
        backend.state_pool = SimpleNamespace(mamba_cache=cache, verify_scratch_by_request_unit=False)
        backend.req_to_token_pool = SimpleNamespace(size=MAX_SEQUENCES)
        dispatcher = backend.kernel_dispatcher
        # What a GPU would have chosen.
        dispatcher.supports_packed_decode_safe_gate = True
        dispatcher.verify_conv_update = resolve_name(
            "sglang.kernels.ops.mamba.causal_conv1d_triton:causal_conv1d_update"
        )
        if with_cukiln:
            sglang._start(model["rule"], backend, [self._layer], torch.bfloat16, MAX_TOKENS, MAX_SEQUENCES)

    def run(self, step: dict[str, Any]) -> Tensor:
        for name in "forward_metadata", "prefill_graph_metadata":
            setattr(self._backend, name, self._play(step[name]))
        return getattr(self._backend, step["method"])(layer=self._layer, **self._play(step["arguments"]))[0]

    def is_taken(self, step: dict[str, Any]) -> bool:
        return not self._play(step["arguments"])["forward_batch"].forward_mode.is_target_verify()


SIDES: dict[str, type[Side]] = {"vllm": Vllm, "sglang": Sglang}
