"""Engram: hashed n-gram look-ups, and the gate that adds their values to the residual streams.

These functions record no autograd history; `cukiln.modeling.engram` has the differentiable layer.
"""

from cukiln.engram.engram_fused_weight_kernel import fused_weight
from cukiln.engram.engram_gate_kernel import engram_gate_bwd, engram_gate_fwd
from cukiln.engram.engram_grad_w_reduce_kernel import grad_w_reduce
from cukiln.engram.engram_hash_kernel import engram_hash

__all__ = ["engram_gate_bwd", "engram_gate_fwd", "engram_hash", "fused_weight", "grad_w_reduce"]
