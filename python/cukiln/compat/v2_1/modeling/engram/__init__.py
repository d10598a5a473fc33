"""The differentiable engram gate."""

from cukiln.compat.v2_1.modeling.engram.engram_gate import EngramGateFn, engram_gate

__all__ = ["EngramGateFn", "engram_gate"]
