"""Times cukiln.kda and cukiln.gdn beside their installed peers, and measures their errors.

    python benchmarks/peers/delta.py prefill more softplus gdn alike decode accuracy --rivals vllm cudnn

`gdn` and `decode` need flash-linear-attention; `gdn` takes FlashQLA too, if it is there. Calls
are timed in turn, as graphs, by CUPTI with a cold L2, from the first kernel's start to the last one's end.
"""

import argparse
import fcntl
import importlib
import importlib.util
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import torch
from delta_rivals import RIVALS, activated_gdn_inputs
from torch import Tensor

from cukiln import gdn, kda
from cukiln.testing import Timer
from cukiln.torch.kda import kda_recurrence

D = 128
MIXED = [1300, 547, 2048, 963, 271, 3063]
SHORT = [1 + 53 * i % 128 for i in range(256)]
Shapes = list[tuple[int, list[int]]]
NINE_SHAPES: Shapes = [(heads, [8192]) for heads in (96, 64, 32, 24, 12)]
NINE_SHAPES += [(96, [1024] * 8), (48, [5000, 77, 3000, 115]), (32, [512]), (8, [2048])]
MORE_SHAPES: Shapes = [
    (96, MIXED),
    (64, MIXED),
    (64, [1024] * 8),
    (12, [65536]),
    (12, MIXED),
    (32, SHORT),
    (96, SHORT),
]
#: Added to dt_bias: a channel forgets within a token, or over thousands.
GATES = {"strong": 0.0, "weak": -6.0}

Arguments = dict[str, Any]


@dataclass
class Case:
    name: str
    calls: dict[str, Callable[[], object]]
    copy_bytes: int = 0


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def uniform(*shape: int, low: float = 0, high: float = 1) -> Tensor:
    return torch.empty(shape, device="cuda").uniform_(low, high)


def inputs(heads: int, lengths: list[int], gate: str = "strong") -> Arguments:
    tokens = sum(lengths)
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], device="cuda")
    return {name: normal(1, tokens, heads, D) for name in "qkvg"} | {
        "beta": normal(1, tokens, heads),
        "scale": D**-0.5,
        "A_log": uniform(heads),
        "dt_bias": uniform(heads, D) + GATES[gate],
        "initial_state": normal(len(lengths), heads, D, D, dtype=torch.float32),
        "cu_seqlens": offsets if len(lengths) > 1 else None,
    }


def prefill_call(fwd: Callable[..., object], arguments: Arguments, **options: Any) -> Callable[[], Any]:
    out, final_state = torch.empty_like(arguments["v"]), torch.empty_like(arguments["initial_state"])

    def call() -> tuple[Tensor, Tensor]:
        fwd(**arguments, **options, out=out, final_state=final_state)
        return out, final_state

    return call


def case_name(heads: int, lengths: list[int], gate: str) -> str:
    return f"{heads} heads, {sum(lengths)} tokens in {len(lengths)}, {gate}"


def prefill_cases(shapes: Shapes, rivals: list[str]) -> Iterator[Case]:
    for (heads, lengths), gate in itertools.product(shapes, GATES):
        arguments = inputs(heads, lengths, gate)
        calls = {"cukiln": prefill_call(kda.fwd, arguments, lower_bound=-5.0)}
        calls |= {name: RIVALS[name](arguments, -5.0) for name in rivals}
        yield Case(
            case_name(heads, lengths, gate), calls, heads * (1282 * sum(lengths) + 131072 * len(lengths))
        )


FLA_OPTIONS = dict.fromkeys(
    ["use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel", "state_v_first"], True
)


def softplus_cases() -> Iterator[Case]:
    for heads, gate in itertools.product((96, 32, 4), GATES):
        arguments = inputs(heads, [8192], gate)
        calls = {"cukiln": prefill_call(kda.fwd, arguments)}
        calls["bounded"] = prefill_call(kda.fwd, arguments, lower_bound=-5.0)
        yield Case(case_name(heads, [8192], gate), calls)


def gdn_inputs(key_heads: int, heads: int, lengths: list[int], gate: str = "strong") -> Arguments:
    arguments = inputs(heads, lengths, gate)
    arguments |= {name: arguments[name][:, :, :key_heads].contiguous() for name in "qk"}
    return arguments | {name: arguments[name][..., 0].contiguous() for name in ("g", "dt_bias")}


def flash_qla_call(arguments: Arguments) -> Callable[[], object]:
    chunk = importlib.import_module("flash_qla").chunk_gated_delta_rule
    return partial(chunk, **activated_gdn_inputs(arguments), output_final_state=True)


def gdn_cases() -> Iterator[Case]:
    chunk = importlib.import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule
    for (key_heads, heads, tokens), gate in itertools.product([(16, 32, 8192), (2, 8, 32768)], GATES):
        arguments = gdn_inputs(key_heads, heads, [tokens], gate)
        calls = {"cukiln": prefill_call(gdn.fwd, arguments)}
        calls["fla"] = partial(chunk, **arguments, **FLA_OPTIONS, output_final_state=True)
        if importlib.util.find_spec("flash_qla"):
            calls["flash_qla"] = flash_qla_call(arguments)
        yield Case(
            f"{key_heads}/{case_name(heads, [tokens], gate)}", calls, tokens * (512 * key_heads + 516 * heads)
        )


def alike_key_cases() -> Iterator[Case]:
    """Every other key repeats the one before it, beside the same call with random keys."""
    bounded = partial(kda.fwd, lower_bound=-5.0)
    rules: dict[str, tuple[Callable[..., object], Arguments]] = {
        "kda, 96 heads": (bounded, inputs(96, [8192], "weak")),
        "kda, 32 heads": (bounded, inputs(32, [8192], "weak")),
        "gdn, 16/32 heads": (gdn.fwd, gdn_inputs(16, 32, [8192], "weak")),
    }
    for name, (fwd, arguments) in rules.items():
        alike = arguments | {"k": arguments["k"][:, ::2].repeat_interleave(2, 1)}
        yield Case(
            f"{name}, alike keys",
            {"cukiln": prefill_call(fwd, alike), "random": prefill_call(fwd, arguments)},
        )


def gdn_decode_cases() -> Iterator[Case]:
    module = importlib.import_module("fla.ops.gated_delta_rule.fused_recurrent")
    for sequences, value_first in itertools.product([128, 8], [True, False]):
        arguments = gdn_inputs(16, 32, [1] * sequences)
        arguments.update(FLA_OPTIONS, state_v_first=value_first)
        arguments["out"] = torch.empty_like(arguments["v"])
        del arguments["use_gate_in_kernel"]
        calls: dict[str, Callable[[], object]] = {
            "cukiln": partial(gdn.decode, **arguments, final_state=arguments["initial_state"]),
            "fla": partial(
                module.fused_recurrent_gated_delta_rule_fwd, **arguments, inplace_final_state=True
            ),
        }
        name = f"gdn, {sequences} sequences, {'value' if value_first else 'key'} first"
        yield Case(name, calls, sequences * (512 * 16 + (516 + 131072) * 32))


def kda_decode_cases() -> Iterator[Case]:
    recurrent = importlib.import_module("fla.ops.kda.fused_recurrent").fused_recurrent_kda_fwd
    for (sequences, heads), value_first in itertools.product([(128, 32), (8, 12)], [True, False]):
        arguments: Arguments = inputs(heads, [1] * sequences) | FLA_OPTIONS | {"state_v_first": value_first}
        arguments["out"] = torch.empty_like(arguments["v"])
        pool, slots = arguments.pop("initial_state"), torch.randperm(sequences, device="cuda").int()
        calls: dict[str, Callable[[], object]] = {
            "cukiln": partial(kda.decode, **arguments, state_pool=pool, state_indices=slots),
            "fla": partial(recurrent, **arguments, initial_state=pool, ssm_state_indices=slots),
        }
        name = f"{sequences} sequences, {heads} heads, {'value' if value_first else 'key'} first"
        yield Case(name, calls, sequences * heads * (1282 + 131072))


def graphed(call: Callable[[], object]) -> Callable[[], object]:
    """Without the gaps that a peer's Python leaves between its kernels."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


@contextmanager
def gpu_alone(lock_file: str | None) -> Iterator[None]:
    with open(lock_file or os.devnull, "w") as lock:
        if lock_file:
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def report(cases: Iterator[Case], samples: int, lock_file: str | None) -> list[float]:
    timer, ratios = Timer(), []
    for case in cases:
        replays = [graphed(call) for call in case.calls.values()]
        with gpu_alone(lock_file):
            ours, *peers = map(median, timer.time_interleaved(replays, warmup_runs=2, samples=samples))
            copy = (
                median(timer.time_copy(case.copy_bytes, warmup_runs=2, samples=samples))
                if case.copy_bytes
                else 0
            )
        beside = zip(list(case.calls)[1:], peers, strict=True)
        columns = [f"{name} {time:8.1f} us {time / ours:5.2f}x" for name, time in beside]
        print(
            f"{case.name:44} cukiln {ours:8.1f} us",
            *columns,
            f"{copy / ours:.3f} of a copy" * bool(copy),
            sep="  ",
        )
        ratios += [time / ours for time in peers[:1]]
    return ratios


def accuracy_inputs(tokens: int) -> tuple[list[str], Arguments]:
    """Each head is one kind of keys and gate, so that one run of the recurrence serves them all."""
    none = torch.zeros(tokens, D, device="cuda")
    gates = {f"g = {value}": none + value for value in (-12, -10, -8, -4, 0, 8)} | {
        "g in U(-8, 8)": uniform(tokens, D, low=-8, high=8),
        "g in N(0, 1)": normal(tokens, D).float(),
        "g in N(0, 64)": 8 * normal(tokens, D).float(),
        "channels -4 or 4": none + 4 * normal(D).sign(),
        "channels -8 or 8": none + 8 * normal(D).sign(),
        "channels in U(-8, 8)": none + uniform(D, low=-8, high=8),
        "channels in N(0, 64)": none + 8 * normal(D),
    }
    repeating_keys = {
        "one key": normal(1, 1, len(gates), D),
        "nearly one key": normal(1, 1, len(gates), D) + 0.01 * normal(1, tokens, len(gates), D),
        "nine keys": normal(1, 9, len(gates), D)[:, torch.arange(tokens) % 9],
    }
    kinds = ["normal", "uniform", *repeating_keys]
    arguments: Arguments = inputs(len(kinds) * len(gates), [tokens]) | {"lower_bound": -5.0}
    arguments["g"] = torch.stack(len(kinds) * list(gates.values()), dim=1)[None].bfloat16()
    arguments["A_log"].zero_()
    arguments["dt_bias"].zero_()
    for name in "qkv":
        arguments[name][:, :, len(gates) : 2 * len(gates)].uniform_()
    for index, keys in enumerate(repeating_keys.values(), start=2):
        arguments["k"][:, :, index * len(gates) : (index + 1) * len(gates)] = keys
    arguments["beta"][:, :, 2 * len(gates) :] = 8
    return kinds, arguments


def errors(arguments: Arguments, forwards: list[Callable[..., object]]) -> Tensor:
    """The relative RMS error by head, then forward, then output or state."""
    exact = kda_recurrence(**arguments)

    def of(fwd: Callable[..., object]) -> Tensor:
        results = zip(prefill_call(fwd, arguments)(), exact, [(0, 1, 3), (0, 2, 3)], strict=True)
        return torch.stack(
            [((x - y).square().sum(axes) / y.square().sum(axes)).sqrt() for x, y, axes in results], 1
        )

    return torch.stack([of(fwd) for fwd in forwards], 1)


def report_accuracy(tokens: int, seeds: int) -> None:
    """The worst over each kind's gates, the seeds, and whole or split sequences."""
    worst: dict[str, Tensor] = {}
    for seed in range(seeds):
        torch.manual_seed(seed)
        kinds, arguments = accuracy_inputs(tokens)
        scalar = {name: arguments[name][..., 0].contiguous() for name in ("g", "dt_bias")}
        variants = {"kda": arguments, "gdn": arguments | scalar}
        for beta in (1.85, 1.99, 2.0):
            logits = torch.full_like(arguments["beta"], torch.tensor(beta / 2).logit(eps=1e-6).item())
            variants[f"kda, beta {beta}"] = arguments | {"beta": logits, "allow_neg_eigval": True}
        for name, variant in variants.items():
            fwd = gdn.fwd if name == "gdn" else kda.fwd
            found = errors(variant, [partial(fwd, piece_tokens=length) for length in (0, 512)])
            found = found.amax(1).unflatten(0, (len(kinds), -1)).amax(1)
            worst[name] = torch.maximum(found, worst.get(name, found))
    print(f"{'Worst RMS error of output, state':34}", *(f"{name:>15}" for name in worst))
    for kind, row in zip(kinds, torch.cat([*worst.values()], 1).tolist(), strict=True):
        print(f"{kind:34}", *(f"{error:7.4f}" for error in row))


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "parts", nargs="+", choices=["prefill", "more", "softplus", "gdn", "alike", "decode", "accuracy"]
    )
    parser.add_argument(
        "--rivals", nargs="*", default=["vllm"], choices=list(RIVALS), help="for prefill and more"
    )
    parser.add_argument("--samples", type=int, default=15)
    parser.add_argument("--seeds", type=int, default=5, help="for accuracy")
    parser.add_argument("--lock-file", help="held while timing, on a GPU that is shared")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    for part in options.parts:
        if part == "accuracy":
            report_accuracy(8192, options.seeds)
            continue
        cases = {
            "prefill": prefill_cases(NINE_SHAPES, options.rivals),
            "more": prefill_cases(MORE_SHAPES, options.rivals),
            "softplus": softplus_cases(),
            "gdn": gdn_cases(),
            "alike": alike_key_cases(),
            "decode": itertools.chain(kda_decode_cases(), gdn_decode_cases()),
        }[part]
        ratios = report(cases, options.samples, options.lock_file)
        for offset, gate in enumerate(GATES if part == "prefill" and ratios else []):
            mean = geometric_mean(ratios[offset :: len(GATES)])
            print(f"Geometric mean against the first peer, {gate}: {mean:.2f}x")


if __name__ == "__main__":
    main()
