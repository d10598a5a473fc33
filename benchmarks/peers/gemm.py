"""Times the products and the bf16 expert layer beside their installed peers, and measures their errors.

    python benchmarks/peers/gemm.py grouped experts layer fp8 portable accuracy

`experts` needs vLLM, `layer` transformers, and `fp8` DeepGEMM. Calls are timed in turn, as graphs, by CUPTI
with a cold L2 and a rest after each sample.
"""

import argparse
import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

import cukiln
from cukiln import _native, gemm, moe, quant
from cukiln.torch import gemm as reference
from cukiln.torch.moe import experts as reference_experts

Call = Callable[[], Any]
TOKENS = (1, 32, 512, 8192)
#: Beside a token's own logits, each expert's has an offset of this deviation. The busiest then gets about
#: seven times the mean.
SKEW = 0.5
DENSE = [(2112, 7168), (576, 7168), (24576, 1536), (32768, 512), (7168, 16384), (4096, 7168), (7168, 2048)]
GROUPED = [(6144, 7168), (7168, 3072), (4096, 4096), (4096, 2048)]


@dataclass(frozen=True)
class Model:
    name: str
    hidden: int
    width: int
    experts: int
    chosen: int


KIMI, QWEN = MODELS = Model("Kimi-Linear", 2304, 1024, 256, 8), Model("Qwen3-Next", 2048, 512, 512, 10)


@dataclass
class Case:
    """The first call is the one that the others are compared with."""

    name: str
    calls: dict[str, Call]
    copy_bytes: int = 0

    def __post_init__(self) -> None:
        self.replays = [graphed(call) for call in self.calls.values()]


def graphed(call: Call) -> Call:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def normal(*shape: int, deviation: float = 1) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(0, deviation)


@functools.cache
def weights_of(model: Model) -> tuple[Tensor, Tensor]:
    return (
        normal(model.experts, 2 * model.width, model.hidden, deviation=model.hidden**-0.5),
        normal(model.experts, model.hidden, model.width, deviation=model.width**-0.5),
    )


def route(model: Model, tokens: int) -> tuple[Tensor, Tensor]:
    torch.manual_seed(tokens)
    logits = normal(tokens, model.experts).float() + normal(model.experts, deviation=SKEW)
    weights, ids = logits.topk(model.chosen)
    return ids, weights.softmax(-1)


def grouped_inputs(model: Model, tokens: int) -> Iterator[tuple[str, Tensor, Tensor, Tensor]]:
    ends = route(model, tokens)[0].flatten().bincount(minlength=model.experts).cumsum(0).int()
    for name, b in zip(("gate and up", "down"), weights_of(model), strict=True):
        yield f"{model.name}, {tokens} tokens, {name}", normal(tokens * model.chosen, b.shape[2]), b, ends


def grouped_cases() -> Iterator[Case]:
    for model, tokens in itertools.product(MODELS, TOKENS):
        for name, a, b, ends in grouped_inputs(model, tokens):
            calls: dict[str, Call] = {
                "cukiln": partial(gemm.bf16_grouped, a, b, group_ends=ends),
                "torch": partial(torch._grouped_mm, a, b.mT, ends),
            }
            used = int(ends.diff(prepend=ends.new_zeros(1)).count_nonzero())
            yield Case(name, calls, used * b[0].nbytes + a.nbytes + 2 * len(a) * b.shape[1])


def vllm_call(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Call:
    module = importlib.import_module("vllm.model_executor.layers.fused_moe.fused_moe")
    return partial(module.fused_experts_impl, x, gate_up, down, weights, ids.int())


def experts_cases() -> Iterator[Case]:
    """The routed experts alone, which is what vLLM's function does."""
    for model, tokens in itertools.product(MODELS, TOKENS):
        arguments = normal(tokens, model.hidden), *route(model, tokens), *weights_of(model)
        calls: dict[str, Call] = {"cukiln": partial(moe.experts, *arguments), "vllm": vllm_call(*arguments)}
        yield Case(f"{model.name}, {tokens} tokens", calls)


def transformers_block(model: Model) -> Any:
    package = "kimi_linear" if model == KIMI else "qwen3_next"
    module = importlib.import_module(f"transformers.models.{package}.modeling_{package}")
    config = module.KimiLinearConfig() if model == KIMI else module.Qwen3NextConfig()
    # What a whole model chooses by default.
    config._experts_implementation = "grouped_mm"
    with torch.device("meta"):
        block = module.KimiLinearMoE(config) if model == KIMI else module.Qwen3NextSparseMoeBlock(config)
    state = dict(zip(("experts.gate_up_proj", "experts.down_proj"), weights_of(model), strict=True))
    for name, tensor in block.state_dict().items():
        if name not in state:
            drawn = normal(*tensor.shape, deviation=tensor.shape[-1] ** -0.5)
            state[name] = drawn if tensor.ndim > 1 else torch.zeros_like(drawn, dtype=torch.float32)
    block.load_state_dict(state, assign=True)
    return block.requires_grad_(False)


def run_block(model: Model, block: Any, x: Tensor) -> Tensor:
    """With the router's products, as the block itself forms them."""
    if model == KIMI:
        shared, logits = block.shared_experts, linear(x.float(), block.gate.weight.float())
        options = {"bias": block.gate.e_score_correction_bias, "routed_scaling_factor": 2.446}
    else:
        shared, logits = block.shared_expert, linear(x, block.gate.weight)
        options = {"scoring_func": "softmax", "shared_logits": block.shared_expert_gate(x)[:, 0]}
    options |= {
        f"shared_{name}_proj": getattr(shared, f"{name}_proj").weight for name in ("gate", "up", "down")
    }
    return moe.layer(x, logits, *weights_of(model), model.chosen, **options)[0]


def layer_cases() -> Iterator[Case]:
    for model in MODELS:
        block = transformers_block(model)
        for tokens in TOKENS:
            x = normal(tokens, model.hidden) + normal(model.hidden, deviation=SKEW)
            calls = {"cukiln": partial(run_block, model, block, x), "transformers": partial(block, x[None])}
            yield Case(f"{model.name}, {tokens} tokens", dict(calls))


def fp8_operands(m: int, n: int, k: int, *groups: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The scales of a are column-major, as DeepGEMM needs them."""
    a, a_scale = quant.per_token_cast(normal(m, k), "e4m3", 128, use_tma_aligned_col_major_sf=True)
    b, b_scale = quant.per_block_cast(normal(torch.Size(groups).numel() * n, k), "e4m3", (128, 128))
    return a, b.view(*groups, n, k), a_scale, b_scale.view(*groups, -1, k // 128)


def fp8_dense_case(m: int, n: int, k: int) -> Case:
    a, b, a_scale, b_scale = operands = fp8_operands(m, n, k)
    out, peer = normal(m, n), importlib.import_module("deep_gemm").fp8_gemm_nt
    calls: dict[str, Call] = {
        "cukiln": partial(gemm.fp8, *operands, out=out),
        "deepgemm": partial(peer, (a, a_scale), (b, b_scale), out),
    }
    return Case(f"{m} x {n} x {k}", calls)


def fp8_grouped_case(groups: int, n: int, k: int) -> Case:
    """DeepGEMM's own: 32,768 rows on average, shared unequally."""
    torch.manual_seed(0)
    sizes = torch.empty(groups).uniform_(0.7, 1.3).mul(32768 // groups).int().tolist()
    rows = [entry for group, size in enumerate(sizes) for entry in [group] * size + [-1] * (-size % 128)]
    index = torch.tensor(rows, dtype=torch.int32, device="cuda")
    a, b, a_scale, b_scale = operands = fp8_operands(len(rows), n, k, groups)
    out, peer = normal(len(rows), n), importlib.import_module("deep_gemm").m_grouped_fp8_gemm_nt_contiguous
    calls: dict[str, Call] = {
        "cukiln": partial(gemm.fp8_grouped, *operands, row_groups=index, out=out),
        "deepgemm": partial(peer, (a, a_scale), (b, b_scale), out, index),
    }
    return Case(f"{groups} groups, {n} x {k}", calls)


def portable_cases(m: int) -> Iterator[Case]:
    tuned, portable = cukiln.default_runtime(), cukiln.Runtime(portable=True)

    def run(runtime: cukiln.Runtime, operands: tuple[Tensor, Tensor, Tensor, Tensor]) -> None:
        cukiln.set_default_runtime(runtime)
        gemm.fp8(*operands)
        cukiln.set_default_runtime(tuned)

    for n, k in DENSE:
        operands = fp8_operands(m, n, k)
        calls = {"portable": partial(run, portable, operands), "tuned": partial(run, tuned, operands)}
        yield Case(f"{m} x {n} x {k}", dict(calls))


def report(title: str, cases: Iterator[Case], samples: int) -> None:
    timer, options, ratios = _native.Timer(), _native.TimerOptions(1, samples, rest=True), []
    for case in cases:
        ours, peer = (median(timing.samples_us) for timing in timer.time(case.replays, options))
        ratios.append(peer / ours)
        line = "{:40} {} {:8.1f} us  {} {:8.1f} us  {:.3f}x"
        first, second = case.calls
        line = line.format(case.name, first, ours, second, peer, peer / ours)
        if case.copy_bytes:
            line += f"  {median(timer.time_copy(case.copy_bytes, options).samples_us) / ours:.3f} of a copy"
        print(line)
    print(f"{title}: mean {geometric_mean(ratios):.3f}, least {min(ratios):.3f}\n")


def worst_row_ratio(ours: Tensor, peer: Tensor, exact: Tensor) -> float:
    return float(((ours - exact).norm(dim=-1) / (peer - exact).norm(dim=-1)).max())


def report_accuracy() -> None:
    """The largest ratio, over the rows, of cuKiln's error against f64 to the peer's."""
    for model in MODELS:
        for name, a, b, ends in grouped_inputs(model, 512):
            groups = torch.bucketize(torch.arange(len(a), device="cuda"), ends, right=True)
            results = gemm.bf16_grouped(a, b, group_ends=ends), torch._grouped_mm(a, b.mT, ends)
            print(
                f"{name:40} {worst_row_ratio(*results, reference.bf16_grouped(a, b, groups)):.3f} of torch's"
            )
        x, (ids, weights) = normal(512, model.hidden), route(model, 512)
        arguments = x, ids, weights, *weights_of(model)
        ours, exact = moe.experts(*arguments), reference_experts(*arguments)
        peers = {
            "transformers": transformers_block(model).experts(x, ids, weights),
            "vLLM": vllm_call(*arguments)(),
        }
        for name, result in peers.items():
            print(f"{model.name + ', the experts':40} {worst_row_ratio(ours, result, exact):.3f} of {name}'s")
    a, b, a_scale, b_scale = operands = fp8_operands(4096, 4096, 7168)
    out = normal(4096, 4096)
    importlib.import_module("deep_gemm").fp8_gemm_nt((a, a_scale), (b, b_scale), out)
    print(
        f"{'FP8':40} {worst_row_ratio(gemm.fp8(*operands), out, reference.fp8(*operands)):.3f} of DeepGEMM's"
    )


SECTIONS: dict[str, dict[str, Callable[[], Iterator[Case]]]] = {
    "grouped": {"bf16 grouped": grouped_cases},
    "experts": {"routed experts": experts_cases},
    "layer": {"whole layer": layer_cases},
    "fp8": {
        "FP8 dense": lambda: (fp8_dense_case(4096, n, k) for n, k in DENSE),
        "FP8 grouped": lambda: (fp8_grouped_case(groups, n, k) for n, k in GROUPED for groups in (4, 8)),
    },
    "portable": {f"portable FP8, m = {m}": partial(portable_cases, m) for m in (1, 16, 128, 4096)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=[*SECTIONS, "accuracy"])
    parser.add_argument("--samples", type=int, default=9)
    arguments = parser.parse_args()
    for section in arguments.sections:
        if section == "accuracy":
            report_accuracy()
        for title, cases in SECTIONS.get(section, {}).items():
            report(title, cases(), arguments.samples)


if __name__ == "__main__":
    main()
