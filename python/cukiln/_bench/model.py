"""`cukiln bench model`: a model's prefill and decode step, by kernel, before and after `accelerate`."""

from __future__ import annotations

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Any

from cukiln._bench.model_chart import check_chart_file, write_chart
from cukiln._errors import ArgumentError, Error

if TYPE_CHECKING:
    import torch


@dataclass
class Profile:
    #: Microseconds and launches, by kernel.
    times: Counter[str]
    launches: Counter[str]
    peak_bytes: int

    @property
    def time(self) -> int:
        return self.times.total()


def random_model(config_file: str | Path, layers: int, vocabulary: int = 4096) -> Any:
    """The config's first layers in bf16, ending with one of full attention."""
    import torch
    import transformers

    if not Path(config_file).exists():
        raise ArgumentError(f"{config_file} does not exist; expected a model's config.json")
    config = transformers.AutoConfig.from_pretrained(config_file).get_text_config()
    if not hasattr(config, "layer_types") or not 2 <= layers <= config.num_hidden_layers:
        raise ArgumentError(
            f"{config_file} is not of a hybrid model, or has not {layers} layers; expected 2 or more"
        )
    config.num_hidden_layers, config.vocab_size, config.pad_token_id = layers, vocabulary, None
    config.layer_types = ["linear_attention"] * (layers - 1) + ["full_attention"]
    if getattr(config, "mlp_layer_types", None):
        config.mlp_layer_types = config.mlp_layer_types[:layers]
    torch.manual_seed(0)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def _short_name(kernel: str) -> str:
    """PyTorch's kernels differ only in their template arguments, so those keep their first functor."""
    name = re.split(r"[<(]", kernel.removeprefix("void ").replace("(anonymous namespace)::", ""))[0].strip()
    functor = (
        re.search(r"(\w*Functor\w*|\w+_kernel(_cuda)?(?=\(at::))", kernel) if "elementwise" in name else None
    )
    return name + (f" {functor[0]}" if functor else "")


def profile(step: Callable[[], object], samples: int) -> Profile:
    """The sample of median kernel time, after one to warm up."""
    import torch

    step()
    found = []
    for _ in range(samples):
        torch.cuda.reset_peak_memory_stats()
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True
        ) as recorded:
            step()
            torch.cuda.synchronize()
        result, busy_until = Profile(Counter(), Counter(), torch.cuda.max_memory_allocated()), 0
        kernels = (event for event in recorded.events() if event.device_type.name == "CUDA")
        for kernel in sorted(kernels, key=lambda event: event.time_range.start):
            # One that starts early to wait for the kernel before is not counted twice.
            start, end = max(kernel.time_range.start, busy_until), max(kernel.time_range.end, busy_until)
            result.times[_short_name(kernel.name)] += end - start
            result.launches[_short_name(kernel.name)] += 1
            busy_until = end
        found.append(result)
    return next(result for result in found if result.time == median_low(other.time for other in found))


def steps_of(
    model: Any, prefill: int, batch: int, context: int
) -> Iterator[tuple[str, Callable[[], torch.Tensor]]]:
    import torch

    def tokens(*shape: int) -> torch.Tensor:
        return torch.randint(
            model.config.vocab_size, shape, generator=torch.Generator().manual_seed(0)
        ).cuda()

    prompt = tokens(1, prefill)
    yield f"Prefill of {prefill}", torch.no_grad()(lambda: model(prompt, logits_to_keep=1).logits)
    with torch.no_grad():
        cache, following = model(tokens(batch, context), logits_to_keep=1).cache, tokens(batch, 1)
    yield f"Decode step, {batch} x {context}", torch.no_grad()(lambda: model(following, cache=cache).logits)


def print_comparison(title: str, before: Profile, after: Profile, rows: int) -> None:
    print(f"\n{title}: {before.time / after.time:.2f}x")
    for side, result in (("before", before), ("after", after)):
        print(
            f"  {side}: {result.time:.0f} us in {result.launches.total()} launches,",
            f"peak {result.peak_bytes / 1e6:.0f} MB",
        )
        for name, time in result.times.most_common(rows):
            print(f"    {time:9.1f} us {result.launches[name]:5}  {name[:90]}")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("cukiln bench model", description=__doc__)
    parser.add_argument("config", help="a config.json; the weights are random")
    for name, default, meaning in (
        ("layers", 4, "how many of its layers to build"),
        ("prefill", 8192, "tokens of the prompt"),
        ("batch", 32, "sequences in the decode step"),
        ("context", 1024, "tokens of each before it"),
        ("samples", 5, "of each measurement"),
        ("rows", 12, "kernels to list"),
    ):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} ({default})")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args(arguments)
    if min(options.prefill, options.batch, options.context, options.samples, options.rows) < 1:
        parser.error("every count must be at least 1")
    try:
        from cukiln import has_gpu
        from cukiln.integrations.transformers import accelerate

        if options.chart is not None:
            check_chart_file(options.chart)
        if not has_gpu():
            raise Error("it needs a GPU")
        model = random_model(options.config, options.layers)

        def measure() -> dict[str, Profile]:
            steps = steps_of(model, options.prefill, options.batch, options.context)
            return {title: profile(step, options.samples) for title, step in steps}

        before, report, after = measure(), accelerate(model), measure()
        print(report)
        for title in before:
            print_comparison(title, before[title], after[title], options.rows)
        if options.chart is not None:
            write_chart(
                options.chart,
                {title: {"before": before[title].times, "after": after[title].times} for title in before},
            )
    except (Error, ImportError, OSError, ValueError) as error:
        parser.exit(1, f"cukiln bench model: {error}\n")
    return 0
