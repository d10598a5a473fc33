import inspect

import pytest
import torch
from torch._subclasses import FakeTensorMode

import cukiln
from cukiln import gdn, kda
from cukiln._fla.backend import CukilnBackend
from cukiln._fla.calls import GdnChunkCall, GdnRecurrentCall, KdaChunkCall, KdaRecurrentCall
from cukiln.torch.kda import kda_recurrence
from support import assert_captures, assert_compiles, assert_each_row_near, assert_same

FUSED = {"use_qk_l2norm_in_kernel": True, "use_gate_in_kernel": True, "use_beta_sigmoid_in_kernel": True}


def inputs(tokens=100, heads=2, value_heads=None, size=128, batch=1, sequences=None, device="cuda", seed=0):
    torch.manual_seed(seed)
    value_heads = value_heads or heads

    def normal(*shape, dtype=torch.bfloat16):
        return torch.randn(shape, dtype=dtype, device=device)

    return {
        "q": normal(batch, tokens, heads, size),
        "k": normal(batch, tokens, heads, size),
        "v": normal(batch, tokens, value_heads, size),
        "g": normal(batch, tokens, value_heads, size),
        "beta": normal(batch, tokens, value_heads),
        "A_log": normal(value_heads, dtype=torch.float32) / 4,
        "dt_bias": 2 * normal(value_heads, size, dtype=torch.float32) - 3,
        "initial_state": normal(sequences or batch, value_heads, size, size, dtype=torch.float32),
    }


def with_scalar_gate(arguments):
    return arguments | {name: arguments[name][..., 0].contiguous() for name in ("g", "dt_bias")}


def prefill(q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens=None, lower_bound=-5.0, **options):
    out, final_state = v.new_empty(v.shape), torch.empty_like(initial_state)
    (gdn if g.dim() == 3 else kda).fwd(
        q,
        k,
        v,
        g,
        beta,
        None,
        out,
        A_log,
        dt_bias,
        lower_bound,
        initial_state,
        final_state,
        cu_seqlens,
        **options,
    )
    return out, final_state


def assert_near(results, expected, limit=0.006):
    for found, exact in zip(results, expected, strict=True):
        assert (found - exact).norm() <= limit * exact.norm()
        assert_each_row_near(found, exact, limit)


def test_the_reference_recalls_what_a_key_stored():
    key = torch.eye(64)[None, [3, 5, 3], None]
    v = torch.randn(1, 3, 1, 64)
    beta = torch.tensor([1.0, 1.0, 0.0]).view(1, 3, 1)
    raw = dict.fromkeys(FUSED, False)
    out, state = kda_recurrence(key, key, v, torch.full_like(v, -1), beta, 1.0, state_v_first=False, **raw)
    torch.testing.assert_close(out[0, 2], v[0, 0].double() / torch.e**2)
    torch.testing.assert_close(state[0, 0, 5], v[0, 1, 0].double() / torch.e)


def test_the_reference_treats_packed_sequences_like_a_batch():
    batch = inputs(tokens=5, value_heads=4, size=64, batch=2, device="cpu")
    packed = batch | {name: batch[name].flatten(0, 1)[None] for name in ("q", "k", "v", "g", "beta")}
    out, state = kda_recurrence(**packed, cu_seqlens=torch.tensor([0, 5, 10]))
    torch.testing.assert_close((out.view_as(batch["v"]), state), kda_recurrence(**batch))


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        (lambda x: {"k": x["k"].float()}, "k "),
        (lambda x: {"v": x["v"].new_empty(1, 99, 2, 128)}, "v "),
        (lambda x: {"beta": x["v"]}, "beta"),
        (lambda x: {"dt_bias": x["dt_bias"].flatten()}, "dt_bias"),
        (lambda x: {"lower_bound": 1.0}, "lower_bound"),
        (lambda x: {"cu_seqlens": x["q"].new_empty(4, dtype=torch.int32)}, "initial_state"),
    ],
)
@pytest.mark.gpu
def test_wrong_arguments_are_refused_by_name(change, fragment):
    arguments = inputs()
    with pytest.raises(cukiln.ArgumentError, match=fragment):
        prefill(**arguments | change(arguments))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda x: {name: x[name].float() for name in "qkv"}, "bfloat16"),
        (lambda x: inputs(size=96), "64"),
        (lambda x: {"cp_context": object()}, "cp_context"),
        (lambda x: {"return_intermediate_states": True}, "intermediate"),
        (lambda x: {"safe_gate": True, "lower_bound": -20.0}, "safe_gate"),
        (lambda x: {"A_log": x["A_log"][:1]}, "A_log"),
        (lambda x: {"initial_state": x["initial_state"].bfloat16()}, "float32"),
        (lambda x: {"state_v_first": True, "transpose_state_layout": True}, "twice"),
        (lambda x: {"use_beta_sigmoid_in_kernel": False, "allow_neg_eigval": True}, "allow_neg_eigval"),
        (lambda x: {"a_later_option": True}, "a_later_option"),
    ],
)
def test_the_fla_back_end_declines_with_a_reason(change, reason):
    backend = CukilnBackend()
    with FakeTensorMode():
        arguments = inputs() | FUSED
        assert KdaChunkCall(**arguments).objection() is None
        accepted, why = backend.chunk_kda_verifier(**arguments | change(arguments))
    assert not accepted
    assert reason in why
    assert backend.declined.total() == 1


def test_the_current_fla_registers_the_back_end_and_asks_its_verifier(monkeypatch):
    chunk = pytest.importorskip("fla.ops.kda.chunk")
    from fla.ops.kda.fused_recurrent import fused_recurrent_kda_fwd

    for function, call in ((chunk.chunk_kda, KdaChunkCall), (fused_recurrent_kda_fwd, KdaRecurrentCall)):
        theirs = [name for name in inspect.signature(function).parameters if name != "kwargs"]
        assert list(inspect.signature(call).parameters)[: len(theirs)] == theirs
        monkeypatch.setattr(call, "run", lambda self: "cukiln")
    monkeypatch.setattr("cukiln._fla.backend.has_bf16_tensor_cores", lambda device: True)
    monkeypatch.setattr(chunk.ChunkKDAFunction, "apply", lambda *_: "fla")
    backend = kda.register_fla_backend()
    with FakeTensorMode():
        arguments = inputs() | FUSED
        padded = {"cu_seqlens": arguments["q"].new_empty(2, dtype=torch.int32), "use_graph": True}
        assert chunk.chunk_kda(**arguments | {"A_log": None}) == "cukiln"
        assert chunk.chunk_kda(**arguments, **padded, max_num_seqs=1) == "cukiln"
        assert fused_recurrent_kda_fwd(**arguments) == "cukiln"
        assert chunk.chunk_kda(**arguments, **padded, max_num_seqs=5) == "fla"
        assert chunk.chunk_kda(**inputs(size=96), **FUSED) == "fla"
        monkeypatch.setenv("FLA_CUKILN", "0")
        assert chunk.chunk_kda(**arguments) == "fla"
    assert backend.declined["cu_seqlens is not padded to max_num_seqs"] == 1


@pytest.mark.parametrize("name", ["q", "A_log"])
def test_the_fla_back_end_takes_gradients_in_chunks_only(name):
    with FakeTensorMode():
        arguments = inputs() | FUSED
        arguments[name].requires_grad_()
        assert KdaChunkCall(**arguments).objection() is None
        assert "gradients" in KdaRecurrentCall(**arguments).objection()


def test_the_fla_back_end_declines_a_pool_with_too_few_slots_for_its_tokens():
    with FakeTensorMode():
        slots = torch.empty(1, 3, dtype=torch.int32, device="cuda")
        assert KdaRecurrentCall(**inputs(tokens=3), ssm_state_indices=slots).objection() is None
        assert "more tokens" in KdaRecurrentCall(**inputs(tokens=4), ssm_state_indices=slots).objection()


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{"lower_bound": -5.0}, {"lower_bound": None, "allow_neg_eigval": True}])
def test_fwd_matches_the_recurrence(options):
    offsets = torch.tensor([0, 1, 1, 1200, 1300], device="cuda")
    arguments = inputs(1300, value_heads=4, sequences=4) | options | {"cu_seqlens": offsets}
    assert_near(prefill(**arguments), kda_recurrence(**arguments))


@pytest.mark.gpu
def test_fwd_reads_slices_of_one_projection():
    arguments = inputs(batch=2)
    projection = torch.cat([arguments[name].flatten(2) for name in "qkv"], dim=-1)
    slices = {
        name: part.unflatten(2, (2, 128)) for name, part in zip("qkv", projection.chunk(3, -1), strict=True)
    }
    assert_same(prefill(**arguments | slices), prefill(**arguments))


@pytest.mark.gpu
def test_fwd_may_overwrite_its_initial_state_in_a_split():
    arguments = inputs(300) | {"lower_bound": -5.0, "piece_tokens": 32}
    expected = prefill(**arguments)
    out = torch.empty_like(arguments["v"])
    kda.fwd(**arguments, scale=None, out=out, final_state=arguments["initial_state"])
    assert_same((out, arguments["initial_state"]), expected)


@pytest.mark.gpu
def test_offsets_beyond_two_to_the_31_are_right():
    arguments = inputs(40) | {"lower_bound": -5.0, "scale": None}
    wide = torch.empty(1, 40, 2**26, dtype=torch.bfloat16, device="cuda")[..., :1280].unflatten(
        2, (5, 2, 128)
    )
    far = {name: wide[:, :, index].copy_(arguments[name]) for index, name in enumerate("qkvg")}
    for run in (kda.fwd, kda.decode):
        near_out = torch.empty_like(arguments["v"])
        run(**arguments, out=near_out)
        run(**arguments | far, out=wide[:, :, 4])
        assert_same(wide[:, :, 4].contiguous(), near_out)


@pytest.mark.gpu
def test_a_graph_replays_with_other_lengths():
    def packed(offsets, seed):
        return *inputs(4000, sequences=3, seed=seed).values(), torch.tensor(offsets, device="cuda")

    assert_captures(prefill, packed([0, 10, 20, 4000], 1), packed([0, 2100, 2100, 4000], 2))


@pytest.mark.gpu
def test_fwd_compiles():
    assert_compiles(prefill, tuple(inputs(40).values()), tuple(inputs(70).values()))


@pytest.mark.gpu
def test_decode_updates_the_slots_of_a_pool():
    arguments = inputs(tokens=1, batch=3)
    states = arguments.pop("initial_state")
    pool, slots = states.repeat(2, 1, 1, 1), torch.tensor([3, 1, 5], device="cuda")
    out = kda.decode(**arguments, state_pool=pool, state_indices=slots)
    expected_out, expected_states = kda_recurrence(**arguments, initial_state=states)
    assert_near([out], [expected_out], 0.003)
    assert_near([pool[slots]], [expected_states], 1e-5)
    assert_same(pool[[0, 4, 2]], states)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [{}, {"state_v_first": True}, {"transpose_state_layout": True}])
def test_the_fla_back_end_computes_what_is_asked(layout):
    arguments = inputs() | {"allow_neg_eigval": True, "cu_seqlens": torch.tensor([0, 90], device="cuda")}
    expected = kda_recurrence(**arguments, state_v_first=bool(layout))
    arguments |= FUSED | {"output_final_state": True, "dt_bias": arguments["dt_bias"].flatten()}
    arguments["q"] = arguments["q"].mT.contiguous().mT
    backend = CukilnBackend()
    assert backend.chunk_kda_verifier(**arguments, **layout) == (True, None)
    assert_near(backend.chunk_kda(**arguments, **layout), expected)
    arguments |= {"inplace_final_state": False, "state_v_first": bool(layout)}
    assert backend.fused_recurrent_kda_fwd_verifier(**arguments) == (True, None)
    assert_near(backend.fused_recurrent_kda_fwd(**arguments), expected)


@pytest.mark.gpu
def test_fla_dispatches_to_the_back_end_once_it_is_registered():
    fla = pytest.importorskip("fla.ops.kda")
    backend = kda.register_fla_backend()
    assert kda.register_fla_backend() is backend
    backend.calls.clear()
    arguments = inputs()
    expected = kda_recurrence(**arguments, state_v_first=False)
    for function in (fla.chunk_kda, fla.fused_recurrent_kda):
        assert_near(function(**arguments, **FUSED, output_final_state=True), expected)
    assert backend.calls == {"chunk_kda": 1, "fused_recurrent_kda_fwd": 1}


def test_the_reference_gives_a_scalar_gate_to_every_channel():
    scalar = with_scalar_gate(inputs(tokens=5, size=64, device="cpu"))
    spread = {name: scalar[name][..., None].repeat_interleave(64, -1) for name in ("g", "dt_bias")}
    torch.testing.assert_close(kda_recurrence(**scalar), kda_recurrence(**scalar | spread))


def test_the_current_fla_hands_gated_deltanet_to_the_back_end(monkeypatch):
    chunk = pytest.importorskip("fla.ops.gated_delta_rule.chunk")
    from fla.ops.gated_delta_rule import fused_recurrent

    backend = gdn.register_fla_backend()
    decode = fused_recurrent.fused_recurrent_gated_delta_rule_fwd
    for function, call in ((chunk.chunk_gated_delta_rule, GdnChunkCall), (decode, GdnRecurrentCall)):
        theirs = [name for name in inspect.signature(function).parameters if name != "kwargs"]
        assert list(inspect.signature(call).parameters)[: len(theirs)] == theirs
        monkeypatch.setattr(call, "run", lambda self: "cukiln")
    monkeypatch.setattr("cukiln._fla.backend.has_bf16_tensor_cores", lambda device: True)
    monkeypatch.setattr(chunk.ChunkGatedDeltaRuleFunction, "apply", lambda *_: "fla")
    with FakeTensorMode():
        arguments = with_scalar_gate(inputs())
        assert chunk.chunk_gated_delta_rule(**arguments, **FUSED) == "cukiln"
        assert decode(**arguments) == "cukiln"
        assert chunk.chunk_gated_delta_rule(**with_scalar_gate(inputs(size=96)), **FUSED) == "fla"
        accepted, why = backend.fused_recurrent_gated_delta_rule_fwd_verifier(**arguments, gk=arguments["v"])
    assert not accepted
    assert "each key or value channel" in why


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_gated_deltanet_prefills_and_decodes_as_the_recurrence(dtype):
    arguments = with_scalar_gate(inputs(1300, value_heads=4, sequences=4))
    arguments |= {name: arguments[name].to(dtype) for name in "qkv"}
    arguments["cu_seqlens"] = torch.tensor([0, 1, 1, 1200, 1300], device="cuda")
    expected = kda_recurrence(**arguments)
    for run in (gdn.fwd, gdn.decode):
        final_state = torch.empty_like(arguments["initial_state"])
        assert_near((run(**arguments, final_state=final_state), final_state), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("is_scalar", [False, True])
def test_the_fla_back_end_returns_the_state_before_each_chunk(is_scalar):
    arguments = inputs(sequences=2) | {"cu_seqlens": torch.tensor([0, 70, 100], device="cuda")}
    arguments = with_scalar_gate(arguments) if is_scalar else arguments
    call = GdnChunkCall if is_scalar else KdaChunkCall
    *_, states = call(**arguments, **FUSED, return_intermediate_states=True).run()
    shortened = arguments | {"cu_seqlens": torch.tensor([0, 64, 64], device="cuda")}
    _, later = kda_recurrence(**shortened, state_v_first=False)
    assert states.dtype == torch.bfloat16
    assert_near([states[0]], [torch.stack([arguments["initial_state"][0], later[0], later[1]])])


@pytest.mark.gpu
def test_fla_runs_gated_deltanet_on_the_back_end_also_with_mixed_dtypes():
    fla = pytest.importorskip("fla.ops.gated_delta_rule")
    backend = gdn.register_fla_backend()
    backend.calls.clear()
    arguments = with_scalar_gate(inputs(value_heads=4))
    expected = kda_recurrence(**arguments, state_v_first=False)
    options = FUSED | {"output_final_state": True}
    assert_near(fla.chunk_gated_delta_rule(**arguments, **options), expected)
    arguments["q"] = arguments["q"].float()
    assert_near(fla.fused_recurrent_gated_delta_rule(**arguments, **options), expected)
    assert backend.calls == {"chunk_gated_delta_rule": 1, "fused_recurrent_gated_delta_rule_fwd": 1}
