"""Runs operations on CPU tensors, by their references, to test without a GPU what is built on them."""

import json

import torch

from cukiln import _calls, _native
from cukiln._symbolic import output_layouts


def run_on_host(monkeypatch):
    """Returns the manifest entries of the calls that are made from here on."""
    entries = []

    def dispatch(name, names, values):
        described = _native.Operation(name)
        given = {key: value for key, value in zip(names, values, strict=True) if value is not None}
        for key, (dtype, shape, strides) in output_layouts(described, given).items():
            given[key] = torch.empty_strided(shape, strides, dtype=dtype)
        tensors = {key: value for key, value in given.items() if isinstance(value, torch.Tensor)}
        layouts = {key: (x.dtype, list(x.shape), list(x.stride())) for key, x in tensors.items()}
        entry = json.loads(
            described.run_reference(given | layouts, {key: x.data_ptr() for key, x in tensors.items()})
        )
        if entry not in entries:
            entries.append(entry)
        return tuple(given.get(key) for key, role, _ in described.tensors if role == "output")

    monkeypatch.setattr(_calls, "is_traced", lambda: True)
    monkeypatch.setattr(_calls, "dispatch", dispatch)
    return entries
