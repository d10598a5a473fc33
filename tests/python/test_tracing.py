"""Every operation can be traced with its token count left open. Needs no GPU."""

import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map_only

import cukiln
from cukiln._interop import torch_dtypes

# Multiples of every alignment, and equal to no model size among the examples.
COUNTS = (128 * 11, 128 * 19)

every_operation = pytest.mark.parametrize("name", cukiln.operation_names())


def as_call(described, example):
    """The arguments and the expected outputs, as tensors without memory."""
    arguments, outputs = dict(example[0]), {}
    for name, role, is_list in described.tensors:
        tensors = [
            torch.empty_strided(shape, strides, dtype=torch_dtypes()[dtype], device="meta")
            for dtype, shape, strides in example[1][name]
        ]
        value = tensors if is_list else next(iter(tensors), None)
        if role == "output":
            outputs[name] = value
        if role != "output" or is_list:
            arguments[name] = value
    return arguments, outputs


def pairs_of_calls(name):
    described = cukiln._native.Operation(name)
    pairs = [pair for pair in zip(*map(described.examples, COUNTS), strict=True) if all(pair)]
    assert pairs, "no example takes these counts"
    return [[as_call(described, example) for example in pair] for pair in pairs]


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def layouts_of(outputs, size=int):
    def layout(tensor):
        return tensor.dtype, [size(n) for n in tensor.shape], [size(n) for n in tensor.stride()]

    return tree_map_only(torch.Tensor, layout, list(outputs))


def check_one_trace_serves(name, traced, other, expected):
    shapes = ShapeEnv(duck_shape=False)
    mode = FakeTensorMode(shape_env=shapes)
    fakes = tree_map_only(torch.Tensor, lambda tensor: mode.from_tensor(tensor, static_shapes=False), traced)
    with mode:
        outputs = cukiln.Operation(name)(**fakes)
    assert shapes.evaluate_guards_for_args(tensors_in(fakes), tensors_in(other)), shapes.format_guards()
    sizes = shapes.bind_symbols(tensors_in(fakes), tensors_in(other))
    found = layouts_of(
        outputs, lambda size: size if isinstance(size, int) else int(size.node.expr.subs(sizes))
    )
    assert found == layouts_of(expected.values())


@every_operation
def test_shapes_traced_at_one_count_hold_at_another(name):
    for (traced, _), (other, expected) in pairs_of_calls(name):
        options = {key: value for key, value in traced.items() if not tensors_in(value)}
        # An option that follows the count is a symbol of its own in a real graph.
        if all(other[key] == value for key, value in options.items()):
            check_one_trace_serves(name, traced, other, expected)


@pytest.mark.parametrize(
    ("name", "passes_outputs"),
    [*((name, False) for name in cukiln.operation_names()), ("quant.per_token_cast", True)],
)
def test_compiles_into_one_graph(name, passes_outputs):
    arguments, outputs = pairs_of_calls(name)[0][0]
    operation = cukiln.Operation(name)
    torch._dynamo.reset()
    compiled = torch.compile(
        lambda given: operation(**given), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    assert layouts_of(compiled(arguments | outputs if passes_outputs else arguments)) == layouts_of(
        outputs.values()
    )


def test_export_keeps_the_token_count_open():
    class Cast(torch.nn.Module):
        def forward(self, x):
            return cukiln.quant.per_token_cast(x, "e4m3", 128)

    tokens = torch.export.Dim("tokens", max=1 << 16)
    program = torch.export.export(Cast(), (torch.empty(5, 256, device="meta"),), dynamic_shapes=[{0: tokens}])
    assert "cukiln.quant_per_token_cast" in program.graph_module.code
    assert [tuple(out.shape) for out in program.module()(torch.empty(9, 256, device="meta"))] == [
        (9, 256),
        (9, 2),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fmt": "e9"}, "fmt is 'e9'; expected one of e4m3"),
        ({"num_per_channels": 100}, "num_per_channels is 100; expected"),
        ({"use_packed_ue8m0": True}, "use_packed_ue8m0 needs"),
        ({"stream": 1}, "a traced call takes no argument 'stream'"),
        ({"format": "e4m3"}, "no argument 'format'"),
    ],
)
def test_wrong_options_are_refused_while_tracing(change, message):
    with FakeTensorMode(), pytest.raises(AssertionError, match=message):
        arguments = {"x": torch.empty(4, 256, device="cuda"), "fmt": "e4m3", "num_per_channels": 128}
        cukiln.Operation("quant.per_token_cast")(**arguments | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "x is on cpu; expected a CUDA device"),
        ({"x": torch.empty(4, 256).numpy()}, r"x is a ndarray of shape \(4, 256\) that is not on a GPU"),
        ({"x": 1.0}, r"x is 1.0 \(float\); expected a CUDA tensor"),
        ({"num_per_channels": 128.0}, r"num_per_channels is 128.0 \(float\); expected an integer"),
        ({"num_per_channels": 2**70}, "num_per_channels is 1180591620717411303424"),
        ({"round_sf": "yes"}, "round_sf is 'yes' .*expected true or false"),
        ({"stream": "main"}, "stream is 'main' .*expected a stream"),
    ],
)
def test_wrong_types_are_refused_in_an_eager_call(change, message):
    arguments = {"x": torch.empty(4, 256), "fmt": "e4m3", "num_per_channels": 128}
    with pytest.raises(AssertionError, match=message) as raised:
        cukiln.quant.per_token_cast(**arguments | change)
    assert isinstance(raised.value, ValueError) and isinstance(raised.value, RuntimeError)


def test_an_import_between_calls_compiles_nothing_again(monkeypatch):
    graphs = []
    compiled = torch.compile(
        cukiln.transpose.batched_transpose,
        fullgraph=True,
        backend=lambda graph, _: graphs.append(graph) or graph.forward,
    )
    with FakeTensorMode():
        x = torch.empty(2, 70, 50, device="meta")
        assert compiled(x).shape == (2, 50, 70)
        monkeypatch.setitem(sys.modules, "imported_later", sys)
        compiled(x)
    assert len(graphs) == 1


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_traced_result_refuses_its_gradient(backend):
    from cukiln import _no_gradient

    def function(x):
        return _no_gradient.traced("family.name", x.detach().T.contiguous(), [x]) + x, 2 * x

    run = torch.compile(function, fullgraph=True, backend=backend)
    x = torch.randn(4, 4, requires_grad=True)
    run(x)[1].sum().backward()
    assert (x.grad == 2).all()
    with pytest.raises(cukiln.Error, match=r"family\.name has no gradient"):
        run(x)[0].sum().backward()
