"""Measures `accelerate` on four layers of a model at real widths, beside transformers' own path.

    python benchmarks/peers/models.py config.json steps training accuracy
    CUKILN_CACHE_DIR=$(mktemp -d) python benchmarks/peers/models.py config.json start

`steps` is `cukiln bench model`, with its kernels in groups. Install flash-linear-attention first.
"""

import argparse
import copy
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cukiln._bench.model import Profile, print_comparison, profile, random_model, steps_of
from cukiln.integrations.transformers import accelerate

#: By the names of their kernels. In the rest, transformers has only PyTorch's general ones.
GROUPS = {
    "delta rule": r"delta_|chunk_|l2norm|fused_recurrent|fused_decode",
    "products": r"gemm|nvjet|cutlass|cublas|splitK|gemv|product|grouped",
    "attention": r"fmha|flash|sdpa|attention|mla_|paged_",
}


def by_group(result: Profile) -> Counter[str]:
    times: Counter[str] = Counter()
    for name, spent in result.times.items():
        groups = (
            group for group, pattern in reversed(GROUPS.items()) if re.search(pattern, name, re.IGNORECASE)
        )
        times[next(groups, "the rest")] += spent
    return times


def compare(model: Any, measure: Callable[[], dict[str, Profile]]) -> None:
    before, report, after = measure(), accelerate(model), measure()
    report.undo()
    for title in before:
        print_comparison(title, before[title], after[title], 12)
        old, new = by_group(before[title]), by_group(after[title])
        print(*(f"{group} {old[group]:.0f} -> {new[group]:.0f}" for group in [*GROUPS, "the rest"]), sep="; ")


def report_steps(model: Any, samples: int) -> None:
    compare(model, lambda: {title: profile(step, samples) for title, step in steps_of(model, 8192, 32, 1024)})


def report_training(model: Any, samples: int) -> None:
    first = model.model.layers[0]
    layer = first.linear_attn if hasattr(first, "linear_attn") else first.self_attn
    x = torch.randn(
        1, 8192, model.config.hidden_size, dtype=torch.bfloat16, device="cuda", requires_grad=True
    )

    def step() -> object:
        return torch.autograd.grad(layer(x), [x, *layer.parameters()], x.detach())

    compare(model, lambda: {"Both passes of a linear layer, 8192 tokens": profile(step, samples)})


def results_of(model: Any, ids: Tensor, decoded: int) -> dict[str, Tensor]:
    with torch.no_grad():
        prefill = model(ids[:, :-decoded])
        steps = [model(token, cache=prefill.cache).logits for token in ids[:, -decoded:].split(1, 1)]
    weights = {name: weight for name, weight in model.named_parameters() if ".experts." not in name}
    gradients = torch.autograd.grad(model(ids, labels=ids, use_cache=False).loss, list(weights.values()))
    return {"logits": prefill.logits, "decode": torch.cat(steps, 1)} | dict(
        zip(weights, gradients, strict=True)
    )


def report_accuracy(model: Any, batches: int = 6) -> None:
    """Against the same weights in f32. The routed experts' gradients are PyTorch's on both sides."""
    # Rounding sends some tokens to other experts, so one batch would measure mostly chance.
    wide = copy.deepcopy(model).float()
    squares: defaultdict[str, Tensor] = defaultdict(lambda: torch.zeros(3))
    for ids in torch.randint(model.config.vocab_size, (batches, 6, 136), device="cuda"):
        exact, theirs = results_of(wide, ids, 8), results_of(model, ids, 8)
        report = accelerate(model)
        ours = results_of(model, ids, 8)
        report.undo()
        for name, x in exact.items():
            squares[name] += torch.stack(
                [y.detach().square().sum() for y in (ours[name] - x, theirs[name] - x, x)]
            ).cpu()
    errors = {name: (sums[:2] / sums[2]).sqrt().tolist() for name, sums in squares.items()}
    gradients = sorted(list(errors)[2:], key=lambda name: errors[name][0] / errors[name][1])
    print(
        "Relative RMS error of ours and of transformers'. Of the gradients: the median ratio and the worst."
    )
    for name in ["logits", "decode", gradients[len(gradients) // 2], *gradients[-3:]]:
        print(
            f"{name:56} {errors[name][0]:.4f} {errors[name][1]:.4f} {errors[name][0] / errors[name][1]:.2f}x"
        )


def report_start(model: Any) -> None:
    prompt = torch.randint(model.config.vocab_size, (1, 512), device="cuda")
    torch.cuda.synchronize()
    start = time.perf_counter()
    report = accelerate(model)
    model.generate(prompt, max_new_tokens=1, do_sample=False).tolist()
    print(f"{time.perf_counter() - start:.2f} s to the first token")
    report.undo()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("config")
    parser.add_argument("parts", nargs="+", choices=["start", "steps", "training", "accuracy"])
    parser.add_argument("--samples", type=int, default=3)
    options = parser.parse_args()
    print(torch.cuda.get_device_name())
    model = random_model(options.config, 4)
    for part in options.parts:
        if part in ("steps", "training"):
            (report_steps if part == "steps" else report_training)(model, options.samples)
        else:
            (report_start if part == "start" else report_accuracy)(model)


if __name__ == "__main__":
    main()
