"""The names of TileKernels 2.1, with that release's arguments and results."""

from typing import Any

from cukiln._lazy import lazy_submodules
from cukiln.compat.v2_1._dropped import dropped_names
from cukiln.compat.v2_1.config import (
    get_amax_clamp_for_quant,
    get_deterministic_algorithms,
    get_device_num_sms,
    get_max_smem_per_sm,
    get_max_ub_per_vector_core,
    get_num_ai_cores,
    get_num_cube_cores,
    get_num_sms,
    get_num_vec_cores,
    get_pdl,
    get_token_alignment,
    set_amax_clamp_for_quant,
    set_num_sms,
    set_pdl,
    set_token_alignment,
    use_deterministic_algorithms,
)

__all__ = [
    "get_amax_clamp_for_quant",
    "get_deterministic_algorithms",
    "get_device_num_sms",
    "get_max_smem_per_sm",
    "get_max_ub_per_vector_core",
    "get_num_ai_cores",
    "get_num_cube_cores",
    "get_num_sms",
    "get_num_vec_cores",
    "get_pdl",
    "get_token_alignment",
    "set_amax_clamp_for_quant",
    "set_num_sms",
    "set_pdl",
    "set_token_alignment",
    "use_deterministic_algorithms",
]

__version__ = "2.1.0"

_submodule, __dir__ = lazy_submodules(__name__)
_dropped = dropped_names("cukiln")


def __getattr__(name: str) -> Any:
    return _submodule(name) if name in __dir__() else _dropped(name)
