"""`cukiln embed`, with the sources deleted before the program runs."""

import os
import shutil

from scenario import BUILD, SOURCE, Scenario

PROGRAM = """
#include <cstdio>
#include <cukiln/runtime.hpp>
const cukiln::Template& embedded();
int main() {
  cukiln::Runtime runtime;
  for (const char* arch : {"sm_80", "sm_90a"})
    std::puts(name_of(runtime.compile(embedded().specialize("k"), cukiln::Target::parse(arch))->origin));
}
"""


class Embed(Scenario):
    def test_headers_named_by_a_macro_are_carried_into_the_program_and_its_recording(self):
        self.write(
            "src/k.cu",
            "#if __CUDA_ARCH__ >= 900\n#define NAME <new.h>\n#else\n#define NAME <old.h>\n#endif\n"
            "#include NAME\n#include <lib/step.h>\n__device__ int hook();\n"
            "__global__ void k(int* p) { *p = V + STEP + hook(); }\n",
        )
        self.write("src/hook.cu", "__device__ int hook() { return 1; }")
        self.write("src/inc/new.h", "#define V 1")
        self.write("src/inc/old.h", "#define V 2")
        self.write("env/cuda_runtime_api.h", "")
        self.write("env/lib/step.h", "#define STEP 3")
        folders = {"include_dirs": ["env", "src/inc"]}
        entry = {"source": "src/k.cu", "kernel": "k", "link": [{"source": "src/hook.cu"} | folders]} | folders
        self.tool("precompile", self.manifest(entry, archs=("sm_80", "sm_90a")), "--bundle", "k.bundle")
        words = (
            "embed src/k.cu -I env -I src/inc --link src/hook.cu --function embedded -o k.cpp --depfile k.d"
        )
        self.tool(*words.split())
        self.assertIn("old.h", self.read("k.d").decode())
        self.assertNotIn(self.dir.name.split()[-1], self.read("k.cpp").decode())
        for folder in ("src", "env", "cache"):
            shutil.rmtree(self.dir / folder)

        self.write("main.cpp", PROGRAM)
        includes = (f"-I{SOURCE}/include", f"-I{BUILD}/include")
        libraries = (f"-L{BUILD}/lib", "-lcukiln_runtime", f"-Wl,-rpath,{BUILD}/lib")
        self.run_program(
            os.environ.get("CXX", "c++"), "-std=c++17", "main.cpp", "k.cpp", *includes, *libraries
        )
        served = {"CUKILN_NVRTC": "/absent", "CUKILN_ON_MISS": "fail"}
        self.assertEqual(
            self.run_program("./a.out", CUKILN_BUNDLES="k.bundle", **served).stdout, "bundle\n" * 2
        )
        self.assertEqual(self.run_program("./a.out", CUKILN_RECORD="r.json").stdout, "compiled\n" * 2)
        self.tool("precompile", "r.json", "--bundle", "r.bundle", CUKILN_CACHE_DIR="other")
        self.assertEqual(
            self.run_program("./a.out", CUKILN_BUNDLES="r.bundle", **served).stdout, "bundle\n" * 2
        )
