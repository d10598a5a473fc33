"""How a gate turns logits into scores."""

import enum

from cukiln import ArgumentError


class ScoringFunc(enum.IntEnum):
    SIGMOID = 0
    SQRTSOFTPLUS = 1
    SOFTMAX = 2
    IDENTITY = 3

    def __str__(self) -> str:
        return self.name.lower()

    @classmethod
    def from_str(cls, label: str) -> "ScoringFunc":
        """By name, in any case."""
        for function in cls:
            if str(function) == str(label).lower():
                return function
        raise ArgumentError(f"scoring_func is {label!r}; expected one of {', '.join(map(str, cls))}")
