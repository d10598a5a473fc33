"""Routing and dispatch for mixtures of experts. docs/moe.md defines each operation."""

from cukiln._operations import moe as _generated
from cukiln._operations.moe import *
from cukiln.moe.buffer import RoutedTokens, get_fused_mapping, max_fused_rows, route_and_expand
from cukiln.moe.status import Status

__all__ = ["RoutedTokens", "Status", "get_fused_mapping", "max_fused_rows", "route_and_expand"]
__all__ += _generated.__all__
