"""What both plug-ins do before any kernel runs: the switch, the engine's contract and the report."""

import inspect
import logging
import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import cukiln


class ContractError(cukiln.Error):
    """The engine is not the one that the plug-in was written for."""

    code = "unsupported_target"


@dataclass
class Plugin:
    """A plug-in, and what it has done in this process."""

    engine: str
    #: The engine's own list of plug-ins to load.
    variable: str
    #: The release that the plug-in was tried with.
    release: str
    #: Calls that cuKiln ran, by kind. A graph's count once.
    calls: Counter[str] = field(default_factory=Counter)
    #: Layers and calls that it left to the engine, by reason.
    declined: Counter[str] = field(default_factory=Counter)
    #: Faults in device memory, by message.
    faults: Counter[str] = field(default_factory=Counter)

    @property
    def log(self) -> logging.Logger:
        # vLLM shows only the loggers under its own.
        return logging.getLogger(f"{self.engine.lower()}.cukiln")

    def is_switched_on(self) -> bool:
        """Without the list, an engine loads every plug-in that is installed."""
        return "cukiln" in (name.strip() for name in os.environ.get(self.variable, "").split(","))

    def enter(self, release: str) -> None:
        """The release counts, since a change such as a transposed state shows in no signature."""
        series = self.release.split(".")[:2]
        self.require(release.split(".")[:2] == series, f"its release is {release}, not {'.'.join(series)}.x")
        # A rank that threw alone would leave the others waiting.
        os.environ.setdefault("CUKILN_ON_FAULT", "log")

    def require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise ContractError(
                f"cuKiln's plug-in was tried with {self.engine} {self.release}, and does not recognise this "
                f"one: {otherwise}. Take cukiln out of {self.variable}."
            )

    def require_method(self, owner: Any, name: str, parameters: str) -> None:
        self.require(hasattr(owner, name), f"{owner.__name__} has no {name}")
        found = " ".join(inspect.signature(getattr(owner, name)).parameters).removeprefix("self ")
        self.require(found == parameters, f"{owner.__name__}.{name} takes ({found}), not ({parameters})")

    def decline(self, reason: str) -> None:
        if reason not in self.declined:
            self.log.warning("cuKiln leaves linear attention to %s where %s.", self.engine, reason)
        self.declined[reason] += 1

    def begin_call(self, kind: str) -> None:
        self.calls[kind] += 1
        self.collect_faults()

    def collect_faults(self) -> None:
        """Logs and counts the faults of the kernels that have run. It never waits."""
        for message in cukiln.default_runtime().take_faults():
            self.faults[message] += 1
            self.log.error("cuKiln: %s", message)
