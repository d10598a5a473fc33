"""The back end itself, and how it is hooked in."""

from __future__ import annotations

import importlib
import os
from collections import Counter
from functools import cache, wraps
from typing import Any

from cukiln._fla.calls import Call, GdnChunkCall, GdnRecurrentCall, KdaChunkCall, KdaRecurrentCall
from cukiln._fla.offer import Result
from cukiln._rules import has_bf16_tensor_cores


class CukilnBackend:
    """What `register` mixes into `fla.backends.BaseBackend`. FLA_CUKILN=0 turns it off."""

    backend_type = "cukiln"
    env_var = "FLA_CUKILN"
    #: Ahead of FlashKDA and FlashQLA, at 3.
    priority = 1

    def __init__(self) -> None:
        #: Calls that cuKiln ran, by function.
        self.calls: Counter[str] = Counter()
        #: Calls that it left to other back ends, by reason.
        self.declined: Counter[str] = Counter()

    def _verify(
        self, kind: type[Call], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[bool, str | None]:
        try:
            call = kind(*args, **kwargs)
        except TypeError as error:
            reason: str | None = f"its arguments are not the known ones ({error})"
        else:
            reason = call.objection() or (
                None if has_bf16_tensor_cores(call.q.device) else "its GPU is too old"
            )
        if reason is None:
            return True, None
        self.declined[reason] += 1
        return False, f"cuKiln declines the call: {reason}"

    def chunk_kda_verifier(self, *args: Any, **kwargs: Any) -> tuple[bool, str | None]:
        return self._verify(KdaChunkCall, args, kwargs)

    def fused_recurrent_kda_fwd_verifier(self, *args: Any, **kwargs: Any) -> tuple[bool, str | None]:
        return self._verify(KdaRecurrentCall, args, kwargs)

    def chunk_gated_delta_rule_verifier(self, *args: Any, **kwargs: Any) -> tuple[bool, str | None]:
        return self._verify(GdnChunkCall, args, kwargs)

    def fused_recurrent_gated_delta_rule_fwd_verifier(
        self, *args: Any, **kwargs: Any
    ) -> tuple[bool, str | None]:
        return self._verify(GdnRecurrentCall, args, kwargs)

    def chunk_kda(self, *args: Any, **kwargs: Any) -> Result:
        self.calls["chunk_kda"] += 1
        return KdaChunkCall(*args, **kwargs).run()

    def fused_recurrent_kda_fwd(self, *args: Any, **kwargs: Any) -> Result:
        self.calls["fused_recurrent_kda_fwd"] += 1
        return KdaRecurrentCall(*args, **kwargs).run()

    def chunk_gated_delta_rule(self, *args: Any, **kwargs: Any) -> Result:
        self.calls["chunk_gated_delta_rule"] += 1
        return GdnChunkCall(*args, **kwargs).run()

    def fused_recurrent_gated_delta_rule_fwd(self, *args: Any, **kwargs: Any) -> Result:
        self.calls["fused_recurrent_gated_delta_rule_fwd"] += 1
        return GdnRecurrentCall(*args, **kwargs).run()


_DISPATCHED = {
    "chunk_kda": "fla.ops.kda.chunk",
    "fused_recurrent_kda_fwd": "fla.ops.kda.fused_recurrent",
    "chunk_gated_delta_rule": "fla.ops.gated_delta_rule.chunk",
}


def _replace_gdn_decode(backend: Any) -> None:
    """It has no registry, but is looked up in its module at each call."""
    module: Any = importlib.import_module("fla.ops.gated_delta_rule.fused_recurrent")
    original = module.fused_recurrent_gated_delta_rule_fwd

    @wraps(original)
    def either(*args: Any, **kwargs: Any) -> Any:
        if backend.is_enabled() and backend.fused_recurrent_gated_delta_rule_fwd_verifier(*args, **kwargs)[0]:
            return backend.fused_recurrent_gated_delta_rule_fwd(*args, **kwargs)
        return original(*args, **kwargs)

    module.fused_recurrent_gated_delta_rule_fwd = either


@cache
def register() -> CukilnBackend:
    backends = importlib.import_module("fla.backends")
    backend = type("CukilnBackend", (CukilnBackend, backends.BaseBackend), {})()
    for name, module in _DISPATCHED.items():
        function = getattr(importlib.import_module(module), name)
        verifier = getattr(backend, f"{name}_verifier")
        backends.register(function, backend=type(backend), verifier=verifier)(getattr(backend, name))
    if os.environ.get("FLA_DISABLE_BACKEND_DISPATCH") != "1":
        _replace_gdn_decode(backend)
    return backend
