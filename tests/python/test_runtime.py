"""Templates and runtimes, without a GPU."""

import json
import signal
import subprocess
import sys
import threading

import numpy
import pytest
import torch

import cukiln
from support import run_python

FILL = "template <class T, int kCount, bool kOn = true> __global__ void fill(T* x) { x[kCount] = T(); }"
# NVRTC's front end takes minutes over this.
ENDLESS = """
#define A(x) x x x x x x x x x x
__global__ void slow(float* x) { A(A(A(A(A(*x = sinf(*x);))))) }
"""


@pytest.fixture
def runtime(tmp_path):
    return cukiln.Runtime(cache_dir=tmp_path / "cache")


def fill(*arguments):
    return cukiln.Template.from_string(FILL).specialize("fill", *arguments)


def write_manifest(folder, source, kernels):
    (folder / "k.cu").write_text(source)
    manifest = {"archs": ["sm_80"], "kernels": [{"source": "k.cu", "kernel": kernels}]}
    (folder / "m.json").write_text(json.dumps(manifest))
    return folder / "m.json"


@pytest.mark.parametrize(
    ("arguments", "spelled"),
    [
        ((torch.bfloat16, 3), "fill<cukiln::bf16,3>"),
        ((numpy.float32, numpy.int64(3), False), "fill<float,3,false>"),
        ((numpy.dtype("int32"), "2 * 2"), "fill<int,2*2>"),
    ],
)
def test_template_arguments(arguments, spelled):
    assert fill(*arguments).instantiation == spelled


def test_compiles_once_and_counts(runtime, tmp_path):
    first, again = (runtime.compile(fill(torch.float32, 3), "sm_80") for _ in range(2))
    assert (first.origin, first.arch, first.resources.parameter_bytes) == ("compiled", "sm_80", [8])
    assert first.cubin.startswith(b"\x7fELF") and again.key == first.key
    assert (runtime.counters()["compiles"], runtime.counters()["memory_hits"]) == (1, 1)
    assert cukiln.Runtime(cache_dir=tmp_path / "cache").compile(fill("float", 3), "sm_80").origin == "disk"


def test_links_lists_kernels_and_takes_a_cubin(runtime):
    library = "__device__ int hook(); template <int N> __global__ void k(int* p) { *p = hook() + N; }"
    hook = cukiln.Template.from_string("__device__ int hook() { return 1; }")
    linked = cukiln.Template.from_string(library, kernels=["k<1>", "k<2>"], link=[hook])
    first, second = (runtime.compile(linked.specialize("k", n), "sm_80") for n in (1, 2))
    assert first.cubin == second.cubin and first.symbol != second.symbol
    given = runtime.compile(cukiln.Template.from_cubin(first.cubin).specialize("k", 2), "sm_80")
    assert (given.origin, given.symbol) == ("given", second.symbol)
    with pytest.raises(cukiln.CompileError, match="hook"):
        runtime.compile(cukiln.Template.from_string(library).specialize("k", 1), "sm_80")
    with pytest.raises(cukiln.ArgumentError, match="nvcc"):
        cukiln.Template.from_string(library, compiler="gcc")


def test_a_compile_error_has_the_log_and_every_template_option_arrives(runtime, tmp_path):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b" / "one.cuh").write_bytes(b"\xef\xbb\xbf#define ONE 1 // caf\xe9\r\n")
    source = cukiln.Template.from_string(
        '#include "one.cuh"\n#include "two.cuh"\nstatic_assert(ONE + TWO != THREE, "they add up");',
        "sum.cu",
        include_dirs=[tmp_path / "a b"],
        headers={"two.cuh": "#define TWO 2"},
        defines=["THREE=3"],
    )
    with pytest.raises(cukiln.CompileError) as raised:
        runtime.compile(source.specialize("k"), "sm_80")
    assert "sum.cu(3)" in raised.value.log and "they add up" in raised.value.log


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fill(1.5), r"template argument 0 is 1.5 \(float\); expected a dtype"),
        (lambda: cukiln.Template.from_string(FILL, defines="A=1"), "defines is 'A=1' .*expected a list"),
        (lambda: cukiln.Template.from_string(FILL, define=[]), "'define' .*expected headers"),
        (lambda: cukiln.Template.from_file(3), r"path is 3 \(int\); expected a string or a path"),
        (lambda: cukiln.Runtime(cache="x"), "no option 'cache'; expected one of cache_dir"),
        (lambda: cukiln.Runtime(on_miss="never"), "on_miss is 'never'; expected one of compile"),
        (lambda: cukiln.Runtime(jobs=1.5), "jobs is '1.5'; expected a whole number"),
        (lambda: cukiln.set_default_runtime("mine"), "runtime is 'mine' .*expected a cukiln.Runtime"),
        (lambda: cukiln.Operation("quant.nothing"), "no operation 'quant.nothing'"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(cukiln.ArgumentError, match=message):
        call()


def test_a_frozen_miss_gives_an_entry_that_precompile_accepts(runtime, tmp_path):
    runtime.freeze()
    with pytest.raises(cukiln.FrozenError) as raised:
        runtime.compile(fill("int", 1), "sm_80")
    manifest = tmp_path / "m.json"
    manifest.write_text(json.dumps({"kernels": [json.loads(raised.value.manifest_entry)]}))
    assert runtime.precompile(manifest, archs=["sm_80"], bundle=tmp_path / "b") == {
        "compiled": 1,
        "cached": 0,
    }
    serving = cukiln.Runtime(cache_dir="", bundles=[tmp_path / "b"], on_miss="fail")
    assert serving.compile(fill("int", 1), "sm_80").origin == "bundle"
    serving.unfreeze()
    assert serving.compile(fill("int", 2), "sm_80").origin == "compiled"


def test_precompile_raises_for_what_failed_and_compiles_the_rest(runtime, tmp_path):
    with pytest.raises(cukiln.CompileError, match="absent for sm_80"):
        runtime.precompile(write_manifest(tmp_path, FILL, ["absent", "fill<int, 1>"]))
    assert (
        runtime.compile(
            cukiln.Template.from_file(tmp_path / "k.cu").specialize("fill<int,1>"), "sm_80"
        ).origin
        == "disk"
    )


def test_other_threads_run_during_a_compile(tmp_path):
    runtime = cukiln.Runtime(cache_dir=tmp_path, compile_timeout=2)
    codes = []

    def compile_slowly():
        try:
            runtime.compile(cukiln.Template.from_string(ENDLESS).specialize("slow"), "sm_80")
        except cukiln.Error as error:
            codes.append(error.code)

    thread = threading.Thread(target=compile_slowly)
    thread.start()
    turns = 0
    while thread.is_alive():
        thread.join(0.01)
        turns += 1
    assert codes == ["timeout"] and turns > 10


@pytest.mark.parametrize("call", ["compile(slow, 'sm_80')", "precompile('m.json')"])
def test_ctrl_c_interrupts_a_compile_and_the_exit_does_not_wait_for_it(call, tmp_path):
    write_manifest(tmp_path, ENDLESS, "slow")
    code = f"""if True:
        import signal, threading, cukiln
        signal.signal(signal.SIGINT, signal.default_int_handler)
        runtime = cukiln.Runtime(cache_dir="cache", jobs=2)
        quick = cukiln.Template.from_string("__global__ void k() {{}}").specialize("k")
        slow = cukiln.Template.from_file("k.cu").specialize("slow")
        threading.Timer(0.5, print, ["compiling"], {{"flush": True}}).start()
        try:
            runtime.{call}
        except KeyboardInterrupt:
            print(runtime.compile(quick, "sm_80").origin)
    """
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as program:
        try:
            assert program.stdout.readline() == "compiling\n"
            program.send_signal(signal.SIGINT)
            assert (program.communicate(timeout=60)[0], program.returncode) == ("compiled\n", 0)
        finally:
            program.kill()


def test_a_forked_child_compiles_and_exits_cleanly(tmp_path):
    code = f"""
        import os, sys, cukiln
        source, runtime = cukiln.Template.from_string({FILL!r}), cukiln.default_runtime()
        runtime.compile(source.specialize("fill<int, 1>"), "sm_80")
        if os.fork() == 0:
            sys.exit(runtime.compile(source.specialize("fill<int, 2>"), "sm_80").origin != "compiled")
        print(os.wait()[1], runtime.compile(source.specialize("fill<int, 2>"), "sm_80").origin)
    """
    assert run_python(code, CUKILN_CACHE_DIR=str(tmp_path)) == "0 disk"


def test_the_exit_is_clean_while_a_daemon_thread_compiles(tmp_path):
    code = f"""
        import threading, time, cukiln
        slow = cukiln.Template.from_string({ENDLESS!r}).specialize("slow")
        threading.Thread(target=cukiln.default_runtime().compile, args=(slow, "sm_80"), daemon=True).start()
        time.sleep(0.3)
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        kept = SlowToGo()
        print("done")
    """
    assert run_python(code, CUKILN_CACHE_DIR=str(tmp_path)) == "done"


def test_without_a_gpu_loading_says_so():
    code = """
        import cukiln
        try:
            cukiln.Runtime().kernel(cukiln.Template.from_string("__global__ void k() {}").specialize("k"))
        except cukiln.Error as error:
            print(cukiln.has_gpu(), error.code)
    """
    assert run_python(code, CUDA_VISIBLE_DEVICES="") == "False no_gpu"
