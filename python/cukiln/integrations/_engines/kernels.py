"""The kernels of one shape of linear layer, all loaded before an engine serves."""

import json
import tempfile
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor

import cukiln
from cukiln._rules import has_bf16_tensor_cores

DTYPE_NAMES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}
Entry = dict[str, Any]


def device_objection(device: torch.device) -> str | None:
    if device.type != "cuda" or torch.version.hip is not None:
        return "the layer is not on an NVIDIA GPU"
    return None if has_bf16_tensor_cores(device) else "the GPU has no bf16 tensor cores"


@dataclass(frozen=True)
class Shape:
    """What chooses a layer's kernels on one rank."""

    rule: Literal["kda", "gdn"]
    heads: int
    value_heads: int
    head_size: int
    value_head_size: int
    has_lower_bound: bool
    width: int
    conv_activation: str
    has_conv_bias: bool
    dtype: torch.dtype
    conv_weight_dtype: torch.dtype
    conv_state_dtype: torch.dtype
    state_dtype: torch.dtype
    device: torch.device

    @property
    def channels(self) -> int:
        return (2 * self.heads + self.value_heads) * self.head_size

    def objection(self) -> str | None:
        if self.head_size not in (64, 128) or self.value_head_size != self.head_size:
            return f"heads are {self.head_size} by {self.value_head_size}, not both 64 or both 128"
        if self.value_heads % self.heads != 0 or self.value_heads > 256:
            return f"{self.value_heads} value heads share {self.heads} key heads"
        if self.width not in (2, 3, 4) or self.conv_activation not in ("silu", "swish"):
            return f"the convolution has {self.width} taps and {self.conv_activation}, not 2 to 4 and silu"
        for name, dtype, known in (
            ("activations", self.dtype, (torch.bfloat16, torch.float16)),
            ("the convolution's weights", self.conv_weight_dtype, tuple(DTYPE_NAMES)),
            ("the convolution's states", self.conv_state_dtype, (self.dtype, torch.float32)),
            ("states", self.state_dtype, (torch.float32, torch.bfloat16)),
        ):
            if dtype not in known:
                return f"{name} are {dtype}"
        return device_objection(self.device)

    def split(self, mixed: Tensor) -> tuple[Tensor, ...]:
        """Views of q, k and v, by head."""
        by_head = mixed.unflatten(-1, (-1, self.head_size))
        return by_head.split([self.heads, self.heads, self.value_heads], -2)

    def recurrence_entry(self, name: str, **settings: Any) -> Entry:
        dtype = DTYPE_NAMES[self.dtype]
        return {
            "op": f"{self.rule}.{name}",
            "heads": self.heads,
            "value_heads": self.value_heads,
            "head_size": self.head_size,
            "has_lower_bound": self.has_lower_bound,
            "dtype": dtype,
            "g_dtype": dtype,
            "beta_dtype": dtype,
            "state_dtype": DTYPE_NAMES[self.state_dtype],
            **settings,
        }

    def convolution_entry(self, name: str, **settings: Any) -> Entry:
        return {
            "op": f"conv.{name}",
            "channels": self.channels,
            "width": self.width,
            "activation": "silu",
            "has_bias": self.has_conv_bias,
            "dtype": DTYPE_NAMES[self.dtype],
            "weight_dtype": DTYPE_NAMES[self.conv_weight_dtype],
            "state_dtype": DTYPE_NAMES[self.conv_state_dtype],
            **settings,
        }


def preload(entries: list[Entry], device: torch.device) -> None:
    """Loads every variant that any batch can reach, since a late load can hang the ranks."""
    _preload(cukiln.default_runtime(), json.dumps({"kernels": entries}), device)


@cache
def _preload(runtime: cukiln.Runtime, manifest: str, device: torch.device) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        file.write(manifest)
        file.flush()
        runtime.preload(file.name, devices=[device.index])


class Prefill:
    """A rule's `fwd`, in a workspace that the layers share."""

    #: The workspace does not grow steadily with a batch, so this many token counts are tried.
    _SAMPLES = 128
    #: Enough for tens of thousands of sequences, unsplit.
    _LEAST_BYTES = 1 << 21

    def __init__(self, shape: Shape, max_tokens: int, max_sequences: int) -> None:
        self._operation = cukiln.Operation(f"{shape.rule}.fwd")
        self._fwd = getattr(cukiln, shape.rule).fwd
        size = max(self._LEAST_BYTES, self._largest_workspace(shape, max_tokens, max_sequences))
        self.workspace = torch.empty(size, dtype=torch.uint8, device=shape.device)

    def _largest_workspace(self, shape: Shape, max_tokens: int, max_sequences: int) -> int:
        values = torch.empty(
            1, max_tokens, shape.value_heads, shape.head_size, dtype=shape.dtype, device=shape.device
        )
        offsets = torch.empty(max_sequences + 1, dtype=torch.int32, device=shape.device)
        counts = {max_sequences, *(min(2**power, max_sequences) for power in range(6))}
        largest = 0
        for tokens in range(max_tokens, 0, -max(max_tokens // self._SAMPLES, 1)):
            v = values[:, :tokens]
            keys, beta = v[:, :, : shape.heads], v[..., 0]
            g = v if shape.rule == "kda" else beta
            for count in counts:
                needed = self._operation.workspace_bytes(
                    q=keys,
                    k=keys,
                    v=v,
                    g=g,
                    beta=beta,
                    cu_seqlens=offsets[: count + 1],
                    lower_bound=-5.0 if shape.has_lower_bound else None,
                )
                largest = max(largest, needed)
        return largest

    def __call__(self, **arguments: Any) -> None:
        # Only the pieces of a split take room, so a batch that nobody foresaw still runs in what is reserved.
        if self._operation.workspace_bytes(**arguments) > len(self.workspace):
            arguments["piece_tokens"] = 0
        self._fwd(**arguments, scale=None, workspace=self.workspace)


#: Never freed, since a captured graph keeps the workspace's address.
shared_prefill = cache(Prefill)
