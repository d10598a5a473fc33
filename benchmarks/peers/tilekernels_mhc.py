"""The mHC operations, on the shapes of TileKernels' tests. Run by tilekernels.py.

A backward pass is timed through autograd, as a model runs it, and adds into the shared buffer where one does.
"""

import importlib
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

ops = importlib.import_module("tile_kernels.modeling.mhc.ops")

STREAMS = 4
CHANNELS = STREAMS * (STREAMS + 2)
TOKENS = (1024, 4096, 8192)


def benchmark(*params: dict[str, int]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return lambda function: pytest.mark.benchmark(pytest.mark.parametrize("params", params)(function))


def grid(tokens: tuple[int, ...], hidden: tuple[int, ...]) -> list[dict[str, int]]:
    return [{"num_tokens": count, "hidden": columns} for columns in hidden for count in tokens]


def bf16(*shape: int) -> Tensor:
    return torch.randn(1, *shape, device="cuda", dtype=torch.bfloat16)


def fp32(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda")


def streams(params: dict[str, int]) -> Tensor:
    return bf16(params["num_tokens"], STREAMS, params["hidden"])


def as_tuple(results: Any) -> tuple[Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def time_layer(
    name: str,
    layer: Callable[..., Any],
    inputs: list[Tensor],
    *,
    benchmark_timer: Callable[..., float],
    benchmark_record: Callable[..., None],
    differentiable: bool = True,
    backward_reads_inputs: bool = True,
    shares_buffer: bool = False,
) -> None:
    def record(operation: str, time_us: float, tensors: list[Tensor]) -> None:
        traffic = sum(tensor.nbytes for tensor in tensors)
        benchmark_record(
            kernel="mhc", operation=operation, time_us=time_us, bandwidth_gbs=traffic / time_us / 1e3
        )

    grads = [torch.randn_like(result) for result in as_tuple(layer(*inputs))]
    record(name, benchmark_timer(lambda: layer(*inputs)), inputs + grads)
    if not differentiable:
        return
    buffers = [torch.zeros_like(inputs[0])] if shares_buffer else []

    def forward() -> Callable[[], object]:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        results = layer(*leaves)

        def backward() -> object:
            for buffer in buffers:
                vars(leaves[0].untyped_storage())["grad_from_mhc_post"] = buffer
            return torch.autograd.grad(results, leaves, grads, retain_graph=True, allow_unused=True)

        return backward

    moved = grads + buffers + inputs * (2 if backward_reads_inputs else 1)
    record(f"{name}_bwd", benchmark_timer(forward, returns_call=True), moved)


@benchmark(*grid(TOKENS, (1280, 2560, 7168)))
def expand(params: dict[str, int], **tools: Any) -> None:
    inputs = [bf16(params["num_tokens"], params["hidden"])]
    time_layer(
        "expand", lambda x: ops.expand_to_mhc(x, STREAMS), inputs, backward_reads_inputs=False, **tools
    )


@benchmark(*grid((512, 4096, 8192), (1280, 2560, 7168)))
def pre_norm_fn(params: dict[str, int], **tools: Any) -> None:
    inputs = [streams(params), fp32(CHANNELS, STREAMS * params["hidden"]) * 1e-2]
    time_layer(
        "pre_norm_fn",
        lambda *both: ops.mhc_pre_norm_fn(*both, None, 1e-6),
        inputs,
        shares_buffer=True,
        **tools,
    )


@benchmark(*grid(TOKENS, (1280, 2560, 7680)))
def pre_apply_mix(params: dict[str, int], **tools: Any) -> None:
    inputs = [streams(params), fp32(1, params["num_tokens"], STREAMS, 1)]
    time_layer("pre_apply_mix", ops.mhc_pre_apply_mix, inputs, shares_buffer=True, **tools)


@benchmark(*grid((4096, 8192), (1280, 2560, 7168)))
def post(params: dict[str, int], **tools: Any) -> None:
    tokens = params["num_tokens"]
    mixes = [fp32(1, tokens, STREAMS, 1), fp32(1, tokens, STREAMS, STREAMS)]
    time_layer("post", ops.mhc_post, [bf16(tokens, params["hidden"]), streams(params), *mixes], **tools)


@benchmark(*grid((512, 1024, 2048, 8192), (1280, 2560, 4096)))
def pre_big_fuse(params: dict[str, int], **tools: Any) -> None:
    inputs = [streams(params), fp32(CHANNELS, STREAMS * params["hidden"]) * 1e-2, fp32(3), fp32(CHANNELS)]
    time_layer(
        "pre_big_fuse",
        lambda *four: ops.mhc_pre_big_fuse(*four, 1e-6, 1e-6, 1e-6, 1.0, 10),
        inputs,
        differentiable=False,
        **tools,
    )


@benchmark(*({"num_tokens": tokens} for tokens in TOKENS))
def mixes(params: dict[str, int], **tools: Any) -> None:
    tokens = params["num_tokens"]
    time_layer("sinkhorn", ops.sinkhorn_normalize, [fp32(1, tokens, STREAMS, STREAMS)], **tools)
    inputs = [fp32(1, tokens, CHANNELS), fp32(3), fp32(CHANNELS)]
    time_layer(
        "pre_split_mixes", lambda *three: ops.mhc_pre_split_mixes(*three, STREAMS, 2.0, 1e-2), inputs, **tools
    )
    inputs = [fp32(1, tokens, STREAMS), fp32(1), fp32(STREAMS)]
    time_layer("head_compute_mix", lambda *three: ops.mhc_head_compute_mix(*three, 1e-2), inputs, **tools)


@benchmark(
    *({**case, "finished": count} for case in grid((8192,), (2560, 4096, 7168, 8192)) for count in (9, 10))
)
def multilayer_recompute(params: dict[str, int], **tools: Any) -> None:
    """The cases of TileKernels' own benchmark, without the separate steps that it also times."""
    tokens, hidden, finished = params["num_tokens"], params["hidden"], params["finished"]
    lists = [
        [fp32(1, tokens, STREAMS, 1) for _ in range(10)],
        [bf16(tokens, hidden) for _ in range(finished)],
        [fp32(1, tokens, STREAMS, 1) for _ in range(finished)],
        [fp32(1, tokens, STREAMS, STREAMS) for _ in range(finished)],
        [bf16(tokens, hidden) for _ in range(10)],
        [streams(params) for _ in range(finished)],
    ]
    initial = streams(params)
    time_us = tools["benchmark_timer"](lambda: ops.mhc_multilayer_recompute(initial, *lists))
    traffic = initial.nbytes + sum(tensor.nbytes for tensors in lists for tensor in tensors)
    tools["benchmark_record"]("mhc", "multilayer_recompute", time_us, traffic / time_us / 1e3)
    torch.cuda.empty_cache()
