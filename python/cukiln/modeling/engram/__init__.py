"""The differentiable engram gate."""

from cukiln.modeling.engram.engram_gate import EngramGateFn, engram_gate

__all__ = ["EngramGateFn", "engram_gate"]
