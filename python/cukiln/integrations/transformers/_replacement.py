"""What takes the place of a module's forward, and the rules for when it may."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cukiln._rules import Rule, first_broken, has_bf16_tensor_cores

HALVES = (torch.bfloat16, torch.float16)


@torch.compiler.assume_constant_result
def runs_on(device: torch.device) -> bool:
    return has_bf16_tensor_cores(device)


def is_unobserved(*modules: nn.Module) -> bool:
    """Whether leaving these out of a call hides nothing from hooks, adapters or offloading."""
    return not any(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or not isinstance(vars(module).get("forward"), Replacement | None)
        or not type(module).__module__.startswith(("torch.nn.modules.", "transformers.models."))
        for module in modules
    )


def are_whole(*weights: Tensor) -> bool:
    """Neither sharded, quantised nor strided."""
    return all(type(weight) in (nn.Parameter, Tensor) and weight.is_contiguous() for weight in weights)


def are_plain(*layers: Any) -> bool:
    """Whether each is only a product with its weight."""
    return all(
        type(layer) is nn.Linear and layer.bias is None and are_whole(layer.weight) for layer in layers
    ) and is_unobserved(*layers)


def needs_gradients(x: Tensor, module: nn.Module) -> bool:
    return torch.is_grad_enabled() and (
        x.requires_grad or any(weight.requires_grad for weight in module.parameters())
    )


class Replacement:
    """Runs a call on cuKiln if every rule holds, and the module's own forward otherwise.

    It keeps no weights, so they can be trained, loaded, cast or moved under it.
    """

    #: For the report.
    work: ClassVar[str]

    def __init__(self, module: nn.Module) -> None:
        self.module: Any = module
        self.declined: Counter[str] = Counter()

    def module_rules(self) -> Iterator[Rule]:
        raise NotImplementedError

    def call_rules(self, *args: Any, **kwargs: Any) -> Iterator[Rule]:
        """Takes what `run` takes."""
        raise NotImplementedError

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Has the parameters of the module's forward."""
        raise NotImplementedError

    def parameters(self) -> list[str]:
        return list(inspect.signature(self.run).parameters)

    def objection(self) -> str | None:
        return first_broken(self.module_rules())

    def device_objection(self, device: torch.device | None = None) -> str | None:
        is_fit = runs_on(device or next(self.module.parameters()).device)
        return None if is_fit else "it is not on an NVIDIA GPU of sm_80 or later"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else kwargs.get("hidden_states", kwargs.get("x"))
        reason: str | None = "its arguments are not the known ones"
        if type(x) is Tensor or torch.compiler.is_compiling():
            reason = (
                self.device_objection(x.device)
                or self.objection()
                or first_broken(self.call_rules(*args, **kwargs))
            )
        if reason is None:
            return self.run(*args, **kwargs)
        if not torch.compiler.is_compiling():
            self.declined[f"{self.work}: {reason}"] += 1
        return type(self.module).forward(self.module, *args, **kwargs)
