"""The differentiable layers."""

from cukiln.compat.v2_1._dropped import dropped_names
from cukiln.compat.v2_1.modeling import engram

__all__ = ["engram"]

__getattr__ = dropped_names("cukiln.modeling")
