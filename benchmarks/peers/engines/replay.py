"""Replays an engine's recorded calls on a GPU, through the plug-in and the engine's own Triton kernels.

    python benchmarks/peers/engines/replay.py RECORDING FOLDER [MODEL ...]

RECORDING comes from record_vllm.py or record_sglang.py, which need the engine but no GPU. FOLDER is the
engine's wheel, unpacked. Each step starts both sides from the same pools, and compares outputs and pools.
Loads are forbidden once the plug-in has started. The exit status is 1 if anything differs.
"""

import argparse
import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import sides
import torch
from torch import Tensor

import cukiln

#: Both sides round to bf16, and the engines' kernels do so more often.
WHOLE_TOLERANCE, ROW_TOLERANCE = 0.015, 0.05


def errors(ours: Tensor, theirs: Tensor) -> tuple[float, float]:
    """The relative RMS difference of the whole and of the worst row."""
    differences, sizes = (
        x.flatten(1).square().sum(1) for x in (ours.float() - theirs.float(), theirs.float())
    )
    whole = (differences.sum() / sizes.sum()).sqrt()
    return whole.item(), (differences / (sizes + sizes.mean() / 100)).max().sqrt().item()


def changed_slots(pool: Tensor, before: Tensor) -> list[int]:
    return (pool != before).flatten(1).any(1).nonzero().flatten().tolist()


def replay_step(ours: sides.Side, theirs: sides.Side, step: dict[str, Any]) -> tuple[bool, str]:
    before = [pool.clone() for pool in theirs.pools]
    for pool, contents in zip(ours.pools, before, strict=True):
        pool.copy_(contents)
    calls = ours.plugin.calls.total()
    found = {"outputs": errors(ours.run(step), theirs.run(step))}
    (our_inputs, our_states), (their_inputs, their_states) = ours.pools, theirs.pools
    slots = changed_slots(their_states, before[1])
    if slots:
        found["states"] = errors(our_states[slots], their_states[slots])
    problems = {
        "too far apart": not all(
            whole < WHOLE_TOLERANCE and row < ROW_TOLERANCE for whole, row in found.values()
        ),
        "other slots changed": changed_slots(our_states, before[1]) != slots,
        "the convolution's states differ": not torch.equal(our_inputs, their_inputs),
        "the wrong side ran it": (ours.plugin.calls.total() > calls) != ours.is_taken(step),
    }
    figures = [f"{name} {whole:.2%} (worst {row:.2%})" for name, (whole, row) in found.items()]
    notes = [f"FAILED: {problem}" for problem, is_there in problems.items() if is_there]
    return not notes, "; ".join([*figures, f"slots {slots}", *notes])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*")
    options = parser.parse_args()
    recording = json.loads(options.recording.read_text())
    side = sides.SIDES[recording["engine"]]
    side.load(options.folder, recording["release"])
    # Any configuration gives the kernel's results, and trying them all would take minutes.
    import_module("triton.runtime.autotuner").Autotuner._bench = lambda *_, **__: [0.0]
    is_right = True
    for name in options.models or recording["models"]:
        model = recording["models"][name]
        cukiln.default_runtime().unfreeze()
        ours, theirs = side(model, with_cukiln=True), side(model, with_cukiln=False)
        cukiln.default_runtime().freeze(forbid_loads=True)
        for title, step in model["steps"].items():
            passed, figures = replay_step(ours, theirs, step)
            print(f"{recording['engine']}, {name}, {title}: {figures}", flush=True)
            is_right &= passed
    side.plugin.collect_faults()
    print(side.plugin)
    return 0 if is_right and not side.plugin.declined and not side.plugin.faults else 1


if __name__ == "__main__":
    with torch.inference_mode():
        sys.exit(main())
