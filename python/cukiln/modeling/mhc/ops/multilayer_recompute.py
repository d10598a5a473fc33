"""Recomputation of the residual through several sublayers."""

from cukiln.mhc.multilayer_recompute_kernel import mhc_multilayer_recompute

__all__ = ["mhc_multilayer_recompute"]
