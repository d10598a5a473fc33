"""The raw operations of manifold hyper-connections. `cukiln.modeling.mhc` has the differentiable layers."""

from cukiln._lazy import lazy_submodules
from cukiln._operations.mhc import *

__getattr__, __dir__ = lazy_submodules(__name__)
