"""An engine's objects as JSON. Integer tensors keep their values, and others only their place in memory."""

import enum
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, torch.nn.Module):
        own = {name: field for name, field in vars(value).items() if name not in vars(torch.nn.Module())}
        return own | value._parameters | value._buffers | value._modules
    slots = getattr(value, "__struct_fields__", None) or getattr(value, "__slots__", ())
    return {name: getattr(value, name) for name in slots} | getattr(value, "__dict__", {})


class Recorder:
    """Objects of a class that `kept` does not name become None."""

    def __init__(self, *kept: str) -> None:
        self._kept = {"SimpleNamespace", *kept}
        # Held, so that no later tensor gets the same address.
        self._storages: dict[int, torch.UntypedStorage] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return {"enum": _name(type(value)), "name": value.name} if self._keeps(value) else None
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            return [self(item) for item in value]
        if isinstance(value, dict):
            return {"dict": [[key, self(item)] for key, item in value.items() if isinstance(key, str | int)]}
        if isinstance(value, torch.dtype):
            return {"dtype": str(value).removeprefix("torch.")}
        if isinstance(value, Tensor):
            return self._tensor(value)
        if inspect.isroutine(value) or not self._keeps(value):
            return None
        return {"class": _name(getattr(value, "original", type(value))), "fields": self(_fields(value))}

    def _keeps(self, value: Any) -> bool:
        return any(kind.__name__ in self._kept for kind in type(value).__mro__)

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        storage = tensor.untyped_storage()
        self._storages[storage.data_ptr()] = storage
        return {
            "storage": storage.data_ptr(),
            "bytes": storage.nbytes(),
            "of": self(tensor.dtype),
            "place": [tensor.storage_offset(), list(tensor.shape), list(tensor.stride())],
            "values": None if tensor.is_floating_point() else tensor.tolist(),
        }


class Player:
    """Makes the objects again. Two players that read the same give equal tensors in memory of their own."""

    def __init__(self, device: str, class_for: Callable[[str], Any] = pkgutil.resolve_name) -> None:
        self._device = device
        self._class_for = class_for
        self._random = torch.Generator(device).manual_seed(0)
        self._storages: dict[int, Tensor] = {}
        self._filled: set[str] = set()

    def __call__(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "dict" in value:
            return {key: self(item) for key, item in value["dict"]}
        if "enum" in value:
            return self._class_for(value["enum"])[value["name"]]
        if "dtype" in value:
            return getattr(torch, value["dtype"])
        return self._tensor(value) if "storage" in value else self._object(value)

    def _object(self, value: dict[str, Any]) -> Any:
        kind = self._class_for(value["class"])
        made = kind.__new__(kind)
        if isinstance(made, torch.nn.Module):
            torch.nn.Module.__init__(made)
        vars(made).update(self(value["fields"]))
        return made

    def _tensor(self, value: dict[str, Any]) -> Tensor:
        if value["storage"] not in self._storages:
            self._storages[value["storage"]] = torch.zeros(
                value["bytes"], dtype=torch.uint8, device=self._device
            )
        tensor = torch.empty(0, dtype=self(value["of"]), device=self._device)
        tensor.set_(self._storages[value["storage"]].untyped_storage(), *value["place"])
        if value["values"] is not None:
            return tensor.copy_(torch.tensor(value["values"]).view(tensor.shape))
        # A pool keeps what the steps before have left in it.
        if (key := str(value)) not in self._filled:
            self._filled.add(key)
            tensor.copy_(torch.randn(tensor.shape, generator=self._random, device=self._device))
        return tensor
