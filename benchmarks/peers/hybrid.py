"""Times what stands around a linear layer's recurrence beside its peers.

    python benchmarks/peers/hybrid.py conv norm decode vllm fold

`conv` and `norm` need flash-linear-attention. `vllm` needs vLLM, or VLLM_LIBRARY naming its
`_C_stable_libtorch.abi3.so`, which loads alone. `fold` holds `fused_fwd` against its two operations.
The method is that of delta.py.
"""

import argparse
import importlib
import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial

import torch
from delta import Arguments, Case, D, normal, report, uniform
from torch import Tensor

from cukiln import conv, gdn, kda, norm

TOKENS = 8192
CHANNELS = (4096, 12288)
WIDTH = 4


def conv_cases() -> Iterator[Case]:
    fla = importlib.import_module("fla.modules.causal_conv1d.ops")
    for channels in CHANNELS:
        x, grad, weight = normal(1, TOKENS, channels), normal(1, TOKENS, channels), normal(channels, WIDTH)
        calls: dict[str, Callable[[], object]] = {
            "cukiln": partial(conv.causal_fwd, x, weight, None, "silu"),
            "fla": partial(fla.causal_conv1d_fwd, x, weight, None, None, activation="silu"),
        }
        yield Case(f"convolution, {channels} channels, forward", calls, 2 * x.nbytes)
        calls = {
            "cukiln": partial(conv.causal_bwd, grad, x, weight, None, "silu"),
            "fla": partial(fla.causal_conv1d_bwd, x, grad, None, weight, activation="silu"),
        }
        yield Case(f"convolution, {channels} channels, backward", calls, 3 * x.nbytes)


def norm_cases() -> Iterator[Case]:
    fla = importlib.import_module("fla.modules.norm.fused_norm_gate")
    for channels in CHANNELS:
        grad, x, gate = (normal(1, TOKENS, channels // D, D) for _ in range(3))
        weight = normal(D)
        rows = x.view(-1, D), gate.view(-1, D), weight, None, "sigmoid"
        calls: dict[str, Callable[[], object]] = {
            "cukiln": partial(norm.gated_fwd, x, gate, weight, "sigmoid"),
            "fla": partial(fla.layer_norm_gated_fwd, *rows, is_rms_norm=True),
        }
        yield Case(f"gated norm, {channels} channels, forward", calls, 3 * x.nbytes)
        rstd = fla.layer_norm_gated_fwd(*rows, is_rms_norm=True)[2]
        calls = {
            "cukiln": partial(norm.gated_bwd, grad, x, gate, weight, "sigmoid"),
            "fla": partial(fla.layer_norm_gated_bwd, grad.view(-1, D), *rows, rstd=rstd, is_rms_norm=True),
        }
        yield Case(f"gated norm, {channels} channels, backward", calls, 5 * x.nbytes)


def step_inputs(sequences: int, key_heads: int, heads: int, tokens: int = 1) -> Arguments:
    """As vLLM lays them out. Heads that share keys mean Gated DeltaNet."""
    channels, gates = (2 * key_heads + heads) * D, (heads, D) if key_heads == heads else (heads,)
    slots = 1 + torch.randperm(sequences * tokens, device="cuda").int()
    return {
        "x": normal(sequences, tokens, channels),
        "g": normal(sequences, tokens, *gates),
        "beta": normal(sequences, tokens, heads),
        "gate": normal(sequences, tokens, heads, D),
        "conv_weight": normal(channels, WIDTH, dtype=torch.float32),
        "norm_weight": normal(D, dtype=torch.float32),
        "A_log": uniform(heads),
        "dt_bias": uniform(*gates),
        "lower_bound": -5.0 if key_heads == heads else None,
        "conv_pool": normal(len(slots) + 1, WIDTH - 2 + tokens, channels).mT,
        "state_pool": normal(len(slots) + 1, heads, D, D, dtype=torch.float32),
        "state_indices": slots if tokens == 1 else slots.view(sequences, tokens),
        "num_accepted_tokens": None if tokens == 1 else torch.ones_like(slots[:sequences]),
    }


def step_bytes(step: Arguments) -> int:
    sequences, slots = len(step["x"]), step["state_indices"].numel()
    states = (sequences + slots) * step["state_pool"][0].nbytes + 2 * sequences * step["conv_pool"][0].nbytes
    return states + sum(step[name].nbytes for name in ("x", "g", "beta", "gate", "gate", "conv_weight"))


def projections(x: Tensor, value_heads: int) -> tuple[Tensor, ...]:
    heads = x.unflatten(2, (-1, D))
    return *heads[:, :, :-value_heads].chunk(2, 2), heads[:, :, -value_heads:]


def three_operations(step: Arguments) -> Tensor:
    rule, heads, slots = kda if step["g"].dim() == 4 else gdn, step["beta"].shape[2], step["state_indices"]
    mixed = conv.causal_update(
        step["x"],
        step["conv_pool"],
        step["conv_weight"],
        None,
        "silu",
        slots if slots.dim() == 1 else slots[:, 0],
        num_accepted_tokens=step["num_accepted_tokens"],
    )
    names = [
        "g",
        "beta",
        "A_log",
        "dt_bias",
        "lower_bound",
        "state_pool",
        "state_indices",
        "num_accepted_tokens",
    ]
    out = rule.decode(*projections(mixed, heads), **{name: step[name] for name in names})
    return norm.gated_fwd(out, step["gate"], step["norm_weight"], "sigmoid" if rule is kda else "silu")[0]


def decode_cases() -> Iterator[Case]:
    shapes = [*itertools.product((32, 16), (128, 8, 1), [1]), (32, 32, 4)]
    for key_heads, sequences, tokens in shapes:
        step, rule = step_inputs(sequences, key_heads, 32, tokens), kda if key_heads == 32 else gdn
        calls: dict[str, Callable[[], object]] = {
            "cukiln": partial(rule.fused_decode, **step),
            "three operations": partial(three_operations, step),
        }
        yield Case(f"{key_heads}/32 heads, {sequences} sequences of {tokens}", calls, step_bytes(step))


def vllm_cases() -> Iterator[Case]:
    if "VLLM_LIBRARY" in os.environ:
        torch.ops.load_library(os.environ["VLLM_LIBRARY"])
    else:
        importlib.import_module("vllm._C_stable_libtorch")
    for sequences in (128, 32, 8, 1):
        step = step_inputs(sequences, 24, 24)
        out = torch.empty_like(step["gate"]).view(1, sequences, -1, D)
        theirs = partial(
            torch.ops._C.fused_kda_decode,
            step["x"][:, 0],
            step["conv_weight"].view(3, -1, WIDTH).mT.contiguous(),
            None,
            step["conv_pool"].clone(),
            step["g"].transpose(0, 1),
            step["beta"].transpose(0, 1),
            step["A_log"],
            step["dt_bias"].flatten(),
            step["state_indices"],
            step["state_pool"].clone(),
            out,
            step["lower_bound"],
            step["gate"][:, 0],
            step["norm_weight"],
        )
        theirs()
        ours = kda.fused_decode(**step).float().view_as(out)
        assert (ours - out).norm() < 0.01 * ours.norm(), "the two kernels disagree"
        calls: dict[str, Callable[[], object]] = {"cukiln": partial(kda.fused_decode, **step), "vllm": theirs}
        yield Case(f"24 heads, {sequences} sequences", calls, step_bytes(step))


def two_operations(x: Tensor, weight: Tensor, rest: Arguments) -> None:
    mixed, _ = conv.causal_fwd(x, weight, None, "silu")
    (kda if rest["g"].dim() == 4 else gdn).fwd(*projections(mixed, rest["beta"].shape[2]), **rest)


def fold_cases() -> Iterator[Case]:
    shapes = [(kda, 32, 32, 1), (kda, 96, 96, 1), (kda, 96, 96, 8), (kda, 32, 32, 4), (gdn, 16, 32, 4)]
    for rule, key_heads, heads, batch in shapes:
        tokens, gates = (batch, TOKENS // batch), (heads, D) if rule is kda else (heads,)
        x, weight = normal(*tokens, (2 * key_heads + heads) * D), normal((2 * key_heads + heads) * D, WIDTH)
        rest: Arguments = {
            "g": normal(*tokens, *gates),
            "beta": normal(*tokens, heads),
            "scale": None,
            "out": normal(*tokens, heads, D),
            "A_log": uniform(heads),
            "dt_bias": uniform(*gates),
            "lower_bound": -5.0 if rule is kda else None,
        }
        calls: dict[str, Callable[[], object]] = {
            "cukiln": partial(rule.fused_fwd, *projections(x, heads), conv_weight=weight, **rest),
            "two operations": partial(two_operations, x, weight, rest),
        }
        yield Case(f"fused_fwd, {key_heads}/{heads} heads, {TOKENS} tokens in {batch}", calls)


PARTS = {
    "conv": conv_cases,
    "norm": norm_cases,
    "decode": decode_cases,
    "vllm": vllm_cases,
    "fold": fold_cases,
}


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    parser.add_argument("--samples", type=int, default=15)
    parser.add_argument("--lock-file", help="held while timing, on a GPU that is shared")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    for part in options.parts:
        report(PARTS[part](), options.samples, options.lock_file)


if __name__ == "__main__":
    main()
