"""The Hopper kernels of KDA's peers, as bare as they can be called.

Whatever a kernel cannot do itself is done beforehand and not timed: for cuDNN, g and beta as float32;
for its backward pass and FlashQLA, all norms and activations; for cuLA, also the gate's running sums.
"""

import importlib
import itertools
import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import normalize, softplus


def _offsets(arguments: dict[str, Any]) -> torch.Tensor:
    given = arguments["cu_seqlens"]
    return (torch.tensor([0, arguments["q"].shape[1]], device="cuda") if given is None else given).int()


def cudnn_call(arguments: dict[str, Any], lower_bound: float) -> Callable[[], object]:
    host = importlib.import_module("cudnn.linear_attention.hopper.cuda_host")
    q, k, v, state = (arguments[name] for name in ("q", "k", "v", "initial_state"))
    tensors = [q, k, v, arguments["g"].float(), arguments["beta"].float(), _offsets(arguments), state]
    tensors += [torch.empty_like(v), torch.empty_like(state)]
    return lambda: host.launch(
        q.device.index,
        torch.cuda.current_stream().cuda_stream,
        *(tensor.data_ptr() for tensor in tensors),
        total_tokens=q.shape[1],
        n_seqs=len(state),
        n_heads=q.shape[2],
        a_log=arguments["A_log"].data_ptr(),
        dt_bias=arguments["dt_bias"].data_ptr(),
        gate_lower_bound=lower_bound,
        flags=host.FLAG_L2NORM | host.FLAG_SAFE_GATE | host.FLAG_BETA_SIGMOID,
    )


def cudnn_backward_call(arguments: dict[str, Any], grad_out: torch.Tensor) -> Callable[[], object]:
    host = importlib.import_module("cudnn.linear_attention.hopper.cuda_bwd_host")
    _, tokens, heads, size = grad_out.shape
    slope = arguments["A_log"].exp()[:, None]
    given = [normalize(arguments[name], dim=-1) for name in "qk"] + [arguments["v"]]
    given.append(arguments["lower_bound"] * torch.sigmoid(slope * (arguments["g"] + arguments["dt_bias"])))
    given.append(arguments["beta"].float().sigmoid())
    state = torch.zeros(heads, size, size, device="cuda")
    workspace = torch.empty(host.workspace_bytes(tokens, heads, 1), dtype=torch.uint8, device="cuda")
    tensors = [
        workspace,
        grad_out,
        *given,
        _offsets(arguments),
        state,
        state,
        *map(torch.empty_like, [*given, state]),
    ]
    return lambda: host.launch(
        grad_out.device.index,
        torch.cuda.current_stream().cuda_stream,
        *(tensor.data_ptr() for tensor in tensors),
        tokens,
        heads,
        1,
        arguments["scale"],
    )


def activated_gdn_inputs(arguments: dict[str, Any]) -> dict[str, Any]:
    """For FlashQLA."""
    rest = {name: value for name, value in arguments.items() if name not in ("A_log", "dt_bias")}
    rest |= {name: normalize(arguments[name], dim=-1) for name in "qk"}
    gates = -arguments["A_log"].exp() * softplus(arguments["g"] + arguments["dt_bias"])
    return rest | {"g": gates, "beta": arguments["beta"].float().sigmoid()}


def cula_call(arguments: dict[str, Any], lower_bound: float) -> Callable[[], object]:
    prefill = importlib.import_module("cula.cudac").kda_fwd_prefill
    q, k = (normalize(arguments[name][0], dim=-1) for name in "qk")
    v, beta, state = arguments["v"][0], arguments["beta"][0].sigmoid(), arguments["initial_state"]
    slope = arguments["A_log"].exp()[:, None]
    sums = lower_bound / math.log(2) * torch.sigmoid(slope * (arguments["g"][0] + arguments["dt_bias"]))
    offsets = _offsets(arguments)
    for begin, end in itertools.pairwise(offsets.tolist()):
        for chunk in sums[begin:end].split(64):
            chunk.cumsum_(0)
    out, final_state = torch.empty_like(v), torch.empty_like(state)
    workspace = torch.empty(1 << 16, dtype=torch.uint8, device="cuda")
    scale = arguments["scale"]
    return lambda: prefill(out, final_state, q, k, v, state, sums, beta, offsets, workspace, scale, True)


def vllm_call(arguments: dict[str, Any], lower_bound: float) -> Callable[[], object]:
    """VLLM_FLASHKDA may name `_flashkda_C.abi3.so`, which loads without the rest of vLLM."""
    if "VLLM_FLASHKDA" in os.environ:
        torch.ops.load_library(os.environ["VLLM_FLASHKDA"])
    else:
        importlib.import_module("vllm._flashkda_C")
    library, v, state = torch.ops._flashkda_C, arguments["v"], arguments["initial_state"]
    workspace = v.new_empty(library.get_workspace_size(v.shape[1], v.shape[2], len(state)), dtype=torch.uint8)
    tensors = [arguments[name] for name in ("q", "k", "v", "g", "beta", "scale")]
    tensors += [torch.empty_like(v), workspace, arguments["A_log"], arguments["dt_bias"]]
    states = {"initial_state": state, "final_state": torch.empty_like(state)}
    return partial(library.fwd, *tensors, lower_bound, _offsets(arguments), **states)


def flash_kda_call(arguments: dict[str, Any], lower_bound: float) -> Callable[[], object]:
    results = {
        "out": torch.empty_like(arguments["v"]),
        "final_state": torch.empty_like(arguments["initial_state"]),
    }
    return partial(importlib.import_module("flash_kda").fwd, **arguments, **results, lower_bound=lower_bound)


RIVALS = {"vllm": vllm_call, "flash_kda": flash_kda_call, "cudnn": cudnn_call, "cula": cula_call}
