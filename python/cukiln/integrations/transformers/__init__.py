"""Runs transformers' hybrid models on cuKiln; see docs/integrations.md."""

from __future__ import annotations

import inspect
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from packaging.version import Version
from torch import nn

from cukiln._errors import ArgumentError
from cukiln.integrations.transformers._attention import GatedAttention, LatentAttention
from cukiln.integrations.transformers._experts import DenseMlp, ExpertBlock, Router
from cukiln.integrations.transformers._linear import KimiLinearLayer, Qwen3NextLinearLayer, Qwen35LinearLayer
from cukiln.integrations.transformers._norms import DecoderLayer, Norm
from cukiln.integrations.transformers._replacement import Replacement

__all__ = ["Acceleration", "accelerate"]

#: The cache of linear layers has had today's interface since this release.
OLDEST_RELEASE = Version("5.27")

_COMMON: dict[str, type[Replacement]] = {"RMSNorm": Norm, "DecoderLayer": DecoderLayer, "MLP": DenseMlp}
_QWEN = _COMMON | {"Attention": GatedAttention, "TopKRouter": Router, "SparseMoeBlock": ExpertBlock}
_KIMI = _COMMON | {"Attention": LatentAttention, "TopkRouter": Router, "MoE": ExpertBlock}
_FAMILIES = {
    ("kimi_linear", "KimiLinear"): _KIMI | {"DeltaAttention": KimiLinearLayer},
    ("qwen3_next", "Qwen3Next"): _QWEN | {"GatedDeltaNet": Qwen3NextLinearLayer},
    ("qwen3_5", "Qwen3_5"): _QWEN | {"GatedDeltaNet": Qwen35LinearLayer},
    ("qwen3_5_moe", "Qwen3_5Moe"): _QWEN | {"GatedDeltaNet": Qwen35LinearLayer},
}
_REPLACEMENTS = {
    f"transformers.models.{folder}.modeling_{folder}.{prefix}{suffix}": replacement
    for (folder, prefix), by_suffix in _FAMILIES.items()
    for suffix, replacement in by_suffix.items()
}


@dataclass
class Acceleration:
    """What `accelerate` did to a model. Keys are the names of its modules."""

    #: What cuKiln computes in each.
    replaced: dict[str, str] = field(default_factory=dict)
    #: Why each stays as it was.
    left: dict[str, str] = field(default_factory=dict)
    _installed: list[Replacement] = field(default_factory=list, repr=False)

    @property
    def declined(self) -> Counter[str]:
        """The calls that replaced modules have passed to their original code since, by reason."""
        return sum((replacement.declined for replacement in self._installed), Counter())

    def undo(self) -> None:
        """Gives every module its own forward again. Caches stay valid."""
        for replacement in self._installed:
            if vars(replacement.module).get("forward") is replacement:
                del replacement.module.forward

    def __str__(self) -> str:
        sections = {
            "replaced": Counter(self.replaced.values()),
            "left": Counter(self.left.values()),
            "calls declined": self.declined,
        }
        return "\n".join(
            f"{count:5} {title}: {text}"
            for title, counts in sections.items()
            for text, count in counts.items()
        )


def _replacement_for(module: nn.Module) -> tuple[type[Replacement] | None, bool]:
    """And whether the module is of exactly that class."""
    for kind in type(module).__mro__:
        if (replacement := _REPLACEMENTS.get(f"{kind.__module__}.{kind.__qualname__}")) is not None:
            return replacement, type(module).forward is vars(kind).get("forward")
    return None, False


def _reason_to_leave(replacement: Replacement, has_known_forward: bool, dry_run: bool) -> str | None:
    module: Any = replacement.module
    if not has_known_forward or not isinstance(vars(module).get("forward"), Replacement | None):
        return "something else has replaced its forward"
    if list(inspect.signature(type(module).forward).parameters)[1:] != replacement.parameters():
        return f"its forward has other parameters in transformers {transformers.__version__}"
    if not dry_run and (reason := replacement.device_objection()) is not None:
        return reason
    return replacement.objection()


def accelerate(model: torch.nn.Module, *, dry_run: bool = False) -> Acceleration:
    """Makes a Kimi-Linear, Qwen3-Next or Qwen3.5 model, already on its GPUs, run on cuKiln where it can.

    With `dry_run` nothing changes, and the result says what would happen on a GPU.
    """
    if Version(transformers.__version__) < OLDEST_RELEASE:
        raise ArgumentError(f"transformers is {transformers.__version__}; expected {OLDEST_RELEASE} or later")
    result = Acceleration()
    for name, module in model.named_modules():
        kind, has_known_forward = _replacement_for(module)
        if kind is None:
            continue
        installed = vars(module).get("forward")
        replacement = installed if isinstance(installed, Replacement) else kind(module)
        if (reason := _reason_to_leave(replacement, has_known_forward, dry_run)) is not None:
            result.left[name] = f"{kind.work}: {reason}"
            continue
        result.replaced[name] = kind.work
        if not dry_run:
            module.forward = replacement
            result._installed.append(replacement)
    if not (result.replaced or result.left):
        known = ", ".join(folder for folder, _ in _FAMILIES)
        raise ArgumentError(
            f"{type(model).__name__} has no layer that cuKiln knows; expected one of transformers' {known}"
        )
    return result
