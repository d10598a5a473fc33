"""The manual's whole Python examples: run on a GPU, and traced without one."""

import contextlib
import re
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode

import cukiln.compat

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    pytest.param(code, id=page.stem)
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for code in re.findall(r"```python\n(import torch.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_makes_tensors(code, monkeypatch):
    monkeypatch.setattr(cukiln.compat, "install", lambda **_: None)
    if not torch.cuda.is_available():
        # Autograd's engine needs the device to exist.
        monkeypatch.setattr(torch.Tensor, "backward", lambda _: None)
    names = {}
    with contextlib.nullcontext() if torch.cuda.is_available() else FakeTensorMode():
        exec(code, names)
    assert any(isinstance(value, torch.Tensor) for value in names.values())
