"""The plug-ins for vLLM and SGLang, in stand-ins for the engines."""

import importlib.metadata
import os
import sys
from dataclasses import dataclass
from itertools import accumulate
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import cukiln
import engine_stand_ins
from cukiln.integrations import sglang, vllm
from cukiln.integrations._engines import kernels
from cukiln.integrations._engines.plugin import Plugin
from engine_stand_ins import DRAFTS, LINEAR, SLOTS, Checkpoint, D, Plan, Weights
from host_operations import run_on_host
from support import assert_each_row_near, run_python

on_gpu = pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
#: Of a convolution, a recurrence and a norm that each round to bf16.
TOLERANCE = 0.012


def fresh(module, monkeypatch):
    """A plug-in that is switched on but not loaded. The runtime and the environment are restored after."""
    runtime, old = cukiln.default_runtime(), module.plugin
    monkeypatch.setattr(module, "plugin", Plugin(old.engine, old.variable, old.release))
    module.register.cache_clear()
    with mock.patch.dict(os.environ, {old.variable: "other,cukiln"}):
        os.environ.pop("CUKILN_ON_FAULT", None)
        yield getattr(engine_stand_ins, old.engine.lower())(monkeypatch)
    module.register.cache_clear()
    cukiln.set_default_runtime(runtime)


@pytest.fixture
def in_vllm(monkeypatch):
    yield from fresh(vllm, monkeypatch)


@pytest.fixture
def in_sglang(monkeypatch):
    yield from fresh(sglang, monkeypatch)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Makes it the default. On a CPU the operations run by their references."""
    if request.param == "cpu":
        run_on_host(monkeypatch)
        monkeypatch.setattr(kernels, "device_objection", lambda device: None)
        monkeypatch.setattr(kernels, "preload", lambda entries, device: None)
        monkeypatch.setattr(cukiln.Operation, "workspace_bytes", lambda self, **arguments: 0)
    with torch.device(request.param):
        yield request.param


def started(module, build):
    """What `build` makes in a new runtime, which may then load nothing more."""
    module.load()
    cukiln.set_default_runtime(cukiln.Runtime())
    built = build()
    cukiln.default_runtime().freeze(forbid_loads=True)
    return built


def integers(values, dtype=torch.int32):
    return torch.tensor(list(values), dtype=dtype)


def offsets_of(lengths):
    return integers(accumulate(lengths, initial=0))


def joined(parts):
    return [torch.cat(tensors) for tensors in zip(*parts, strict=True)]


def test_the_entry_points_do_nothing_until_they_are_named():
    points = {point.group: point for point in importlib.metadata.entry_points(name="cukiln")}
    assert points["vllm.general_plugins"].load() is vllm.load
    assert points["sglang.srt.plugins"].load() is sglang.load
    code = """
        import os, sys
        from cukiln.integrations import sglang, vllm
        before = dict(os.environ)
        vllm.load(), sglang.load()
        print(before == os.environ, {"torch", "vllm", "sglang"} & sys.modules.keys())
    """
    assert run_python(code, VLLM_PLUGINS="not_cukiln", SGLANG_PLUGINS="") == "True set()"


@pytest.mark.parametrize(
    ("module", "name", "value", "message"),
    [
        ("vllm", "__version__", "0.37.0", "tried with vLLM 0.36.0.* 0.37.0, not 0.36.x"),
        ("vllm.v1.attention.backends.utils", "NULL_BLOCK_ID", -1, "padding slot is -1"),
        ("vllm.v1.attention.backends.gdn_attn", "GDNAttentionMetadata", Checkpoint, "has no checkpoint, "),
        (
            None,
            "_forward",
            lambda self, mixed_qkv, g1, beta, g2, core_attn_out: None,
            r"takes \(mixed_qkv g1 beta",
        ),
    ],
)
def test_another_vllm_is_refused(in_vllm, module, name, value, message):
    setattr(sys.modules[module] if module else in_vllm.kimi, name, value)
    with pytest.raises(cukiln.Error, match=message):
        vllm.load()
        in_vllm.kimi(Weights("kda"), in_vllm.config)
    assert in_vllm.replacements == {}


@pytest.mark.parametrize(
    ("module", "name", "value", "message"),
    [
        ("sglang", "__version__", "1.1.0", "tried with SGLang 1.0.1.* 1.1.0, not 1.0.x"),
        ("sglang.kernels.ops.attention.fla.chunk_delta_h", "CHUNK_SIZE", 128, "chunks have 128 tokens"),
        (f"{LINEAR}.kernels.gdn_triton", "TritonGDNKernel", object, "has no packed_decode"),
    ],
)
def test_another_sglang_is_refused_before_any_hook(in_sglang, module, name, value, message):
    setattr(sys.modules[module], name, value)
    with pytest.raises(cukiln.Error, match=message):
        sglang.load()
    in_sglang.backend(Weights("kda"))
    assert sglang.plugin.declined == {}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"head_dim": 96}, "heads are 96 by 96"),
        ({"state_dtype": torch.float16}, "states are torch.float16"),
        ({"model_config": SimpleNamespace(dtype=torch.float32)}, "activations are torch.float32"),
        ({"cache_config": SimpleNamespace(use_replayssm=True)}, "ReplaySSM"),
        ({}, "not on an NVIDIA GPU"),
    ],
)
def test_a_declined_vllm_layer_says_why_and_runs_its_own_code(in_vllm, changes, reason, caplog):
    vllm.load()
    layer = in_vllm.kimi(Weights("kda"), in_vllm.config, **changes)
    in_vllm.context.attn_metadata = {layer.prefix: Plan()}
    layer._forward(mixed_qkv=None, g1=None, g2=None, beta=None, core_attn_out=None)
    assert layer.ran_itself and in_vllm.context.eager_breaks == 1
    assert reason in caplog.text and len(vllm.plugin.declined) == 1


def test_another_plugins_replacement_stays(in_vllm):
    in_vllm.replacements[in_vllm.qwen.__name__] = theirs = type("Theirs", (in_vllm.qwen,), {})
    vllm.load()
    assert type(in_vllm.qwen(Weights("gdn"), in_vllm.config)) is theirs
    assert vllm.plugin.declined == {"another plug-in replaces QwenGatedDeltaNetAttention": 1}


@pytest.mark.parametrize("is_deterministic", [False, True])
def test_a_declined_sglang_backend_keeps_its_kernels(in_sglang, is_deterministic):
    in_sglang.settings.enable_deterministic_inference = is_deterministic
    sglang.load()
    backend, layer, _ = in_sglang.backend(Weights("gdn"))
    kernel = backend.kernel_dispatcher.extend_kernel
    assert type(kernel) is engine_stand_ins.TritonGDNKernel
    assert backend._convolve_prefill(layer, None, None, None, None) == "SGLang's"
    assert not sys.modules[f"{LINEAR}.gdn_backend"].use_track_state_snapshot(kernel)
    (reason,) = sglang.plugin.declined
    assert ("deterministic" if is_deterministic else "not on an NVIDIA GPU") in reason


@dataclass
class Request:
    slot: int
    #: The tokens so far.
    history: list
    #: What the next step does with it.
    count: int = 1
    accepted: int | None = None
    checkpoint: tuple[int, int] = (0, 0)

    def next(self, count, checkpoint=(0, 0)):
        self.count, self.accepted, self.checkpoint = count, None, checkpoint
        return self

    def drafts(self, count, accepted=None):
        """Of the step before, only the first `accepted` drafts stay."""
        rejected = 0 if accepted is None else self.count - accepted
        self.history = [tensor[: len(tensor) - rejected] for tensor in self.history]
        self.count, self.accepted = count, accepted or 1
        return self

    def prefix(self, length, slot):
        return Request(slot, [tensor[:length] for tensor in self.history])

    def check(self, weights, tokens, out, normalises):
        self.history = joined([self.history, tokens])
        expected = weights.reference(self.history, normalises)[-len(out) :]
        assert_each_row_near(out.flatten(1), expected.flatten(1), TOLERANCE)


def vllm_plan(requests, padding):
    """Padding adds empty sequences in slot 0, as for a graph."""
    drafted = [request for request in requests if request.accepted]
    plain = [request for request in requests if not request.accepted]
    decodes = 0 if drafted else sum(r.count == 1 and len(r.history[0]) > 0 for r in plain)
    decodes += padding if decodes == len(requests) else 0
    prefills = plain[decodes:]
    is_draft = torch.tensor([r.accepted is not None for r in requests for _ in range(r.count)])
    plan = Plan(len(prefills), sum(r.count for r in prefills), decodes, decodes)
    plan.num_actual_tokens = len(is_draft) + padding
    plan.num_spec_decodes = len(drafted) + padding if drafted else 0
    plan.spec_token_indx, plan.non_spec_token_indx = is_draft.nonzero()[:, 0], (~is_draft).nonzero()[:, 0]
    empty = [0] * padding
    plan.non_spec_query_start_loc = offsets_of([r.count for r in plain] + empty)
    plan.non_spec_state_indices_tensor = integers([r.slot for r in plain] + empty)
    plan.has_initial_state = integers((len(r.history[0]) > 0 for r in plain), torch.bool)
    plan.spec_query_start_loc = offsets_of([r.count for r in drafted] + empty)
    first = integers([r.slot for r in drafted] + empty)[:, None]
    plan.spec_state_indices_tensor = (first + integers(range(DRAFTS + 1))) * (first > 0)
    plan.num_accepted_tokens = integers([r.accepted for r in drafted] + [1] * padding)
    if any(r.checkpoint[0] for r in plain):
        plan.checkpoint = Checkpoint(*map(integers, zip(*(r.checkpoint for r in plain), strict=True)))
    return plan


class VllmServer:
    def __init__(self, engine, kind):
        self.engine, self.kind = engine, kind
        self.normalises = kind in ("kimi", "qwen with its norm")
        self.weights = Weights("gdn" if "qwen" in kind else "kda", -5.0 if kind == "glm" else None)
        self.layer = started(vllm, lambda: getattr(engine, kind.split()[0])(self.weights, engine.config))

    def request(self, slot):
        return Request(slot, self.weights.tokens(0))

    def forward(self, plan, x, g, beta, gate):
        self.engine.context.attn_metadata = {self.layer.prefix: plan}
        out = torch.empty_like(gate)
        if self.kind == "kimi":
            self.layer._forward(x, g[None], gate, beta[None], out[None])
        elif self.kind == "glm":
            self.layer._forward(x, g[None], beta[None], out[None], gate)
        elif self.normalises:
            self.layer._forward_core_fused_norm(x, beta, g, gate, out)
        else:
            self.layer._forward_core(x, beta, g, out)
        return out

    def step(self, *requests, padding=0, in_graph=False):
        parts = [self.weights.tokens(request.count) for request in requests]
        plan, tokens = vllm_plan(requests, padding), joined([*parts, self.weights.tokens(padding + 2)])
        if in_graph:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                out = self.forward(plan, *tokens)
            graph.replay()
        else:
            out = self.forward(plan, *tokens)
        rows = out.split([request.count for request in requests] + [padding + 2])
        for request, part, own in zip(requests, parts, rows, strict=False):
            request.check(self.weights, part, own, self.normalises)


@pytest.mark.parametrize("kind", ["kimi", "glm", "qwen", "qwen with its norm"])
def test_vllm_serves_each_request_as_if_it_were_alone(in_vllm, device, kind):
    server = VllmServer(in_vllm, kind)
    # Every slot starts as NaN, like one that is reused.
    first, second, third = (server.request(slot) for slot in (1, 4, 7))
    server.step(first.next(70, checkpoint=(64, 10)), second.next(1), third.next(2))
    cached = first.prefix(64, slot=10)
    server.step(first.next(1), second.next(1), third.next(5), cached.next(21, checkpoint=(16, 13)))
    server.step(first.next(1), second.next(1), third.next(1), padding=2, in_graph=device == "cuda")
    server.step(first.drafts(3), second.drafts(2), padding=1, in_graph=device == "cuda")
    server.step(first.drafts(1, accepted=2), second.drafts(3, accepted=1))
    server.step(
        first.drafts(3, accepted=1),
        third.next(1),
        second.drafts(3, accepted=3),
        cached.prefix(80, slot=13).next(3),
    )
    server.step(server.request(first.slot).next(9))
    assert (server.layer.pages[[0, *range(16, SLOTS)]] == 255).all()
    assert vllm.plugin.calls == {"step": 7} and not vllm.plugin.declined and not server.layer.ran_itself


def test_vllm_takes_drafts_and_prefills_that_do_not_interleave_as_slices(in_vllm, device):
    server = VllmServer(in_vllm, "kimi")
    old, new = server.request(1), server.request(4)
    server.step(old.next(5))
    plan = vllm_plan([new.next(6), old.drafts(3)], padding=0)
    plan.spec_token_indx = plan.non_spec_token_indx = None
    plan.non_spec_token_start, plan.spec_token_start, plan.num_spec_decode_tokens = 0, 6, 3
    parts = server.weights.tokens(6), server.weights.tokens(3)
    for request, part, out in zip(
        (new, old), parts, server.forward(plan, *joined(parts)).split(6), strict=True
    ):
        request.check(server.weights, part, out, normalises=True)


@on_gpu
def test_a_fault_is_collected_and_the_next_step_runs(in_vllm, device, caplog):
    server = VllmServer(in_vllm, "qwen")
    # A fault that has arrived but is not yet collected would make the second step throw.
    with mock.patch.object(vllm.plugin, "collect_faults", torch.cuda.synchronize):
        for _ in range(2):
            server.forward(vllm_plan([server.request(SLOTS).next(4)], 0), *server.weights.tokens(4))
    torch.cuda.synchronize()
    server.step(server.request(1).next(4))
    assert vllm.plugin.faults and "cuKiln: " in caplog.text


@on_gpu
def test_no_batch_needs_more_than_the_reserved_workspace(in_vllm, device):
    server = VllmServer(in_vllm, "qwen")
    workspace = server.layer._cukiln_prefill.workspace
    allocated = []
    # The last is beyond the engine's limit, and would be split into more pieces than there is room for.
    for lengths in [4096], [4000, 96], [3000, 5, 7], [65536]:
        requests = [server.request(1 + 3 * i).next(length) for i, length in enumerate(lengths)]
        plan, tokens = vllm_plan(requests, 0), server.weights.tokens(sum(lengths))
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        out = server.forward(plan, *tokens)
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"]
        allocated.append(peak - before - out.nbytes - tokens[0].nbytes)
        requests[0].check(server.weights, [tensor[:40] for tensor in tokens], out[:40], normalises=False)
        del out
    assert len(workspace) > 2 << 20 and max(allocated) < 64 << 10


def misaligned(rows):
    """As a slice of a projection, after two other columns."""
    return torch.nn.functional.pad(rows.flatten(1), (2, 0))[:, 2:].view(rows.shape)


class SglangServer:
    def __init__(self, engine, rule, state_dtype=torch.float32):
        self.weights = Weights(rule)
        self.backend, self.layer, self.pools = started(
            sglang, lambda: engine.backend(self.weights, state_dtype)
        )
        self.kernel = self.backend.kernel_dispatcher.extend_kernel
        self.common = {
            "A_log": self.layer.A_log,
            "dt_bias": self.layer.dt_bias,
            "ssm_states": self.pools.temporal,
        }

    def convolve(self, requests, x):
        offsets, slots = offsets_of(r.count for r in requests), integers(r.slot for r in requests)
        self.backend.forward_metadata = SimpleNamespace(query_start_loc=offsets)
        batch = SimpleNamespace(extend_prefix_lens=integers(len(r.history[0]) for r in requests))
        mixed = self.backend._convolve_prefill(self.layer, batch, x, self.pools.conv[0], slots)
        return torch.cat(mixed, 1) if self.weights.rule == "kda" else mixed, offsets, slots

    def extend(self, requests, parts, **options):
        x, g, beta, _ = joined([*parts, self.weights.tokens(3)])
        mixed, offsets, slots = self.convolve(requests, x)
        q, k, v = self.kernel.shape.split(mixed[None])
        if self.weights.rule == "kda":
            options |= {"beta_is_raw": True, "return_intermediate_states": True}
            options.setdefault("track_ssm_h_src", slots[:0])
        else:
            g, beta = self.layer.activated(g, beta)
        return self.kernel.extend(
            q,
            k,
            v,
            misaligned(g)[None],
            beta[None],
            cache_indices=slots,
            query_start_loc=offsets,
            **self.common,
            **options,
        )

    def check_extend(self, *requests, **options):
        parts = [self.weights.tokens(request.count) for request in requests]
        *rows, padding = self.extend(requests, parts, **options)[0][0].split(
            [r.count for r in requests] + [3]
        )
        for request, part, own in zip(requests, parts, rows, strict=True):
            request.check(self.weights, part, own, normalises=False)
        assert self.weights.rule == "kda" or not padding.any()

    def decode(self, requests, parts, **options):
        x, g, beta, _ = joined(parts)
        mixed, _, slots = self.convolve(requests, x)
        sizes = {"scale": D**-0.5, "num_v_heads": self.layer.num_v_heads, "head_v_dim": D}
        return self.backend.kernel_dispatcher.decode_kernel.packed_decode(
            mixed, misaligned(g).flatten(1), beta, cache_indices=slots, **sizes, **self.common, **options
        )


@pytest.mark.parametrize(
    ("rule", "state_dtype"), [("kda", torch.float32), ("gdn", torch.float32), ("gdn", torch.bfloat16)]
)
def test_sglang_serves_each_request_as_if_it_were_alone(in_sglang, device, rule, state_dtype):
    server = SglangServer(in_sglang, rule, state_dtype)
    assert sys.modules[f"{LINEAR}.gdn_backend"].use_track_state_snapshot(server.kernel)
    first, second, padding = (Request(slot, server.weights.tokens(0)) for slot in (1, 2, -1))
    tracked = torch.empty(2, *server.pools.temporal.shape[1:])
    server.check_extend(
        second.next(2), first.next(70), track_state=tracked, track_chunk_idx=integers([-1, 1])
    )

    cached = first.prefix(64, slot=3)
    server.pools.temporal[3], server.pools.conv[0][3] = tracked[1], cached.history[0][-3:].T
    server.check_extend(cached.next(9), second.next(20))

    requests = [first.next(1), padding.next(1), cached.next(1)]
    parts = [server.weights.tokens(1) for _ in requests]
    out = server.decode(requests, parts, replayssm_d=None)[0]
    first.check(server.weights, parts[0], out[:1], normalises=False)
    cached.check(server.weights, parts[2], out[2:], normalises=False)
    assert not out[1].any() and not server.pools.temporal[4:].any() and not server.pools.temporal[0].any()
    assert sglang.plugin.calls == {"convolve": 3, "extend": 2, "decode": 1} and not sglang.plugin.declined


@pytest.mark.parametrize(
    ("rule", "method", "options", "reason"),
    [
        ("gdn", "extend", {"inplace_update": False}, "a call passes inplace_update"),
        ("gdn", "extend", {"needs_track_state": True}, "every chunk's state is wanted"),
        ("kda", "extend", {"track_ssm_h_src": [1]}, "every chunk's state is wanted"),
        ("kda", "decode", {"replayssm_d": "a ring"}, "ReplaySSM decodes"),
        ("kda", "decode", {"new_option": 1}, "a call passes new_option"),
    ],
)
def test_sglang_keeps_the_calls_that_cukiln_would_not_honour(
    in_sglang, device, rule, method, options, reason
):
    server = SglangServer(in_sglang, rule)
    request = Request(1, server.weights.tokens(0))
    assert getattr(server, method)([request], [server.weights.tokens(1)], **options) == "Triton's"
    assert sglang.plugin.declined == {reason: 1}
