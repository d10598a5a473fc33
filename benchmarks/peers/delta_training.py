"""Times both passes of the delta rule beside flash-linear-attention, and compares memory, errors and losses.

    python benchmarks/peers/delta_training.py kda gdn memory scaling accuracy loss --rivals flash_qla cudnn

Times are taken as in delta.py. `loss` needs the layers of the flash-linear-attention package.
"""

import argparse
import importlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import torch
from delta import FLA_OPTIONS, MIXED, Arguments, Case, case_name, gdn_inputs, inputs, normal, report
from delta_exact import exact_outputs
from delta_rivals import activated_gdn_inputs, cudnn_backward_call
from torch import Tensor

from cukiln import kda
from cukiln.modeling.delta import delta_rule, new_saved

LEAVES = ("q", "k", "v", "g", "beta", "A_log", "dt_bias")
#: Key heads, value heads, lengths and the lower bound.
Shape = tuple[int, int, list[int], float | None]
SHAPES: dict[str, list[Shape]] = {
    "kda": [
        (32, 32, [8192], None),
        (32, 32, [8192], -5.0),
        (96, 96, [8192], -5.0),
        (32, 32, MIXED, None),
        (8, 8, [32768], None),
    ],
    "gdn": [(16, 32, [8192], None), (16, 32, [1024] * 8, None), (4, 8, [32768], None)],
}


def training_inputs(rule: str, shape: Shape, gate: str = "weak") -> Arguments:
    key_heads, heads, lengths, lower_bound = shape
    arguments = gdn_inputs(key_heads, heads, lengths, gate) if rule == "gdn" else inputs(heads, lengths, gate)
    del arguments["initial_state"]
    return arguments | ({} if lower_bound is None else {"lower_bound": lower_bound})


def fla_rule(**arguments: Any) -> Any:
    ops = importlib.import_module("fla.ops")
    chunk = ops.chunk_gated_delta_rule if arguments["g"].dim() == 3 else ops.chunk_kda
    faster = {"safe_gate": True} if "lower_bound" in arguments else {}
    return chunk(**arguments | {"dt_bias": arguments["dt_bias"].flatten()}, **FLA_OPTIONS, **faster)


def both_passes(rule: Callable[..., Any], arguments: Arguments, grad_out: Tensor) -> tuple[Tensor, ...]:
    leaves = {name: arguments[name].detach().requires_grad_() for name in LEAVES if name in arguments}
    out = rule(**arguments | leaves)[0]
    return out.detach(), *torch.autograd.grad(out, list(leaves.values()), grad_out.to(out.dtype))


def timed_cases(rule: str, shapes: list[Shape], gates: list[str], rivals: list[str]) -> Iterator[Case]:
    for shape in shapes:
        for gate in gates:
            arguments = training_inputs(rule, shape, gate)
            grad_out = torch.randn_like(arguments["v"])
            calls: dict[str, Callable[[], object]] = {
                "cukiln": partial(both_passes, delta_rule, arguments, grad_out)
            }
            if "fla" in rivals:
                calls["fla"] = partial(both_passes, fla_rule, arguments, grad_out)
            if rule == "gdn" and "flash_qla" in rivals:
                chunk = importlib.import_module("flash_qla").chunk_gated_delta_rule
                calls["flash_qla"] = partial(both_passes, chunk, activated_gdn_inputs(arguments), grad_out)
            calls["recompute"] = partial(
                both_passes, partial(delta_rule, recompute=True), arguments, grad_out
            )
            yield Case(f"{shape[0]}/{case_name(shape[1], shape[2], gate)}, bound {shape[3]}", calls)


def cudnn_cases() -> Iterator[Case]:
    """The backward pass alone. cuDNN's repeats the forward one, and so does ours in the first column."""
    for heads in (32, 96):
        arguments = training_inputs("kda", (heads, heads, [8192], -5.0))
        grad_out, saved = torch.randn_like(arguments["v"]), new_saved(arguments["v"])
        kda.fwd(**arguments, out=torch.empty_like(grad_out), saved=saved)
        ours = partial(kda.bwd, grad_out, **arguments)
        calls: dict[str, Callable[[], object]] = {
            "cukiln": ours,
            "cudnn": cudnn_backward_call(arguments, grad_out),
            "saved": partial(ours, saved=saved),
        }
        yield Case(f"{case_name(heads, [8192], 'weak')}, backward", calls)


def extra_megabytes(rule: Callable[..., Any], arguments: Arguments) -> float:
    """The peak of both passes, beyond the inputs, the output and their gradients."""
    grad_out = torch.randn_like(arguments["v"])
    both_passes(rule, arguments, grad_out)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = both_passes(rule, arguments, grad_out)
    return (torch.cuda.max_memory_allocated() - before - sum(x.nbytes for x in results)) / 1e6


def report_memory() -> None:
    for rule, shapes in SHAPES.items():
        for shape in shapes:
            ours, theirs = (extra_megabytes(x, training_inputs(rule, shape)) for x in (delta_rule, fla_rule))
            print(
                f"{rule} {case_name(shape[1], shape[2], 'weak'):44}",
                f"cukiln {ours:6.0f} MB  fla {theirs:6.0f} MB  {ours / theirs:.2f}",
            )


def report_scaling(samples: int, lock_file: str | None) -> None:
    for rule, ((key_heads, heads, _, _), *_) in SHAPES.items():
        shapes: list[Shape] = [(key_heads, heads, [tokens], None) for tokens in (8192, 81920)]
        report(timed_cases(rule, shapes, ["weak"], []), samples, lock_file)
        print("MB:", *(round(extra_megabytes(delta_rule, training_inputs(rule, x))) for x in shapes))


def report_accuracy(rule: str, tokens: int) -> None:
    """Pairs of heads differ in their gates, and eights in their keys."""
    arguments = training_inputs(rule, (SHAPES[rule][0][0], 32, [tokens], None), "strong")
    biases = {"very strong": 3.0, "strong": 0.0, "weak": -6.0, "very weak": -10.0}
    arguments["dt_bias"].view(4, 4, -1).add_(torch.tensor([*biases.values()], device="cuda")[:, None])
    keys = arguments["k"][0].unflatten(1, (4, -1))
    keys[:, 1].uniform_()
    keys[:, 2] = normal(9, *keys.shape[2:])[torch.arange(tokens) % 9]
    keys[:, 3] = normal(*keys.shape[2:])
    grad_out = torch.randn_like(arguments["v"])
    wide = arguments | {name: arguments[name].double() for name in LEAVES}
    exact = both_passes(lambda **given: [exact_outputs(**given)], wide, grad_out)

    def errors(results: tuple[Tensor, ...]) -> Iterator[Tensor]:
        """By value head. A head's one number for A_log may be near zero, so those are measured together."""
        for found, expected in zip(results, exact, strict=True):
            axes = {1: [0], 2: [1], 3: [0, 1], 4: [0, 1, 3]}[expected.dim()]
            error = ((found - expected).square().sum(axes) / expected.square().sum(axes)).sqrt().flatten()
            yield error.repeat_interleave(32 // len(error))

    ours, theirs = (
        torch.stack([*errors(both_passes(x, arguments, grad_out))], 1) for x in (delta_rule, fla_rule)
    )
    print(f"{rule}, {tokens} tokens: the worst head's RMS error (and its ratio to flash-linear-attention's)")
    print(f"{'':24}", *(f"{name:>14}" for name in ("out", *LEAVES)))
    names = [f"{kind}, {gate}" for kind in ("normal", "uniform", "nine keys", "one key") for gate in biases]
    for name, worst, ratio in zip(
        names, *(x.view(16, 2, -1).amax(1).tolist() for x in (ours, ours / theirs)), strict=True
    ):
        print(
            f"{name:24}", *(f"{error:7.4f} ({times:4.2f})" for error, times in zip(worst, ratio, strict=True))
        )


def losses(layer: Callable[[], torch.nn.Module], steps: int) -> list[float]:
    """A model of one layer learns to repeat the token that it saw eight places before."""
    torch.manual_seed(0)
    model = torch.nn.ModuleList([torch.nn.Embedding(64, 256), layer(), torch.nn.Linear(256, 64)]).cuda()
    embed, mix, predict = model
    optimiser, curve = torch.optim.AdamW(model.parameters(), 3e-4), []
    for tokens in torch.randint(64, (steps, 4, 256), device="cuda"):
        with torch.autocast("cuda", torch.bfloat16):
            logits = predict(mix(embed(tokens))[0])
        loss = torch.nn.functional.cross_entropy(logits[:, 8:].float().mT, tokens[:, :-8])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        curve.append(loss.detach())
    return torch.stack(curve).tolist()


def report_losses(rule: str) -> None:
    layers, backend = importlib.import_module("fla.layers"), kda.register_fla_backend()
    layer = partial(layers.KimiDeltaAttention if rule == "kda" else layers.GatedDeltaNet, 256, 1, 128, 32)
    curves = {}
    for name, switch in (("cukiln", "1"), ("fla", "0")):
        os.environ["FLA_CUKILN"] = switch
        curves[name] = losses(layer, 200)
        print(f"{rule} {name:7}", *(f"{loss:.4f}" for loss in curves[name][19::20]))
    gap = max(abs(ours - theirs) for ours, theirs in zip(*curves.values(), strict=True))
    print(f"The largest gap is {gap:.4f}; cuKiln ran {dict(backend.calls)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=[*SHAPES, "memory", "scaling", "accuracy", "loss"])
    parser.add_argument("--rivals", nargs="*", default=[], choices=["flash_qla", "cudnn"])
    parser.add_argument("--samples", type=int, default=9)
    parser.add_argument("--tokens", type=int, default=65536, help="for accuracy")
    parser.add_argument("--lock-file", help="held while timing, on a GPU that is shared")
    options = parser.parse_args()
    # Otherwise flash-linear-attention would hand its calls to that rival.
    os.environ["FLA_FLASH_QLA"] = "0"
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    for part in options.parts:
        if part in SHAPES:
            cases = timed_cases(part, SHAPES[part], ["strong", "weak"], ["fla", *options.rivals])
            print(f"Geometric mean: {geometric_mean(report(cases, options.samples, options.lock_file)):.2f}x")
        if part == "kda" and "cudnn" in options.rivals:
            report(cudnn_cases(), options.samples, options.lock_file)
        if part == "memory":
            report_memory()
        if part == "scaling":
            report_scaling(options.samples, options.lock_file)
        for rule in SHAPES if part in ("accuracy", "loss") else ():
            report_accuracy(rule, options.tokens) if part == "accuracy" else report_losses(rule)


if __name__ == "__main__":
    main()
