"""Manifold hyper-connections: several residual streams, mixed around each sublayer."""

from cukiln.modeling.mhc import functional, ops
from cukiln.modeling.mhc.functional import expand_from_embedding, mhc_head, mhc_post, mhc_post_pre, mhc_pre

__all__ = ["expand_from_embedding", "functional", "mhc_head", "mhc_post", "mhc_post_pre", "mhc_pre", "ops"]
