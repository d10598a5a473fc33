"""Bundles and the tool, where entries differ in what they read or come from release 0.1.0."""

import shutil
from pathlib import Path

from scenario import Scenario

SERVED = {"CUKILN_NVRTC": "/absent", "CUKILN_ON_MISS": "fail"}


class Candidates(Scenario):
    def setUp(self):
        super().setUp()
        self.write("k.cu", '#define NAME "v.h"\n#include NAME\n__global__ void k(int* p) { *p = V; }')
        self.manifest({"source": "k.cu", "kernel": "k"})

    def test_a_merged_bundle_serves_each_version_of_a_header_its_own_cubin(self):
        for value in "12":
            self.write("v.h", f"#define V {value}")
            self.tool("compile", "k.cu", "--kernel", "k", "-o", f"{value}.cubin")
            self.tool("precompile", "m.json", "--bundle", f"{value}.bundle")
        self.assert_holds(
            self.json("bundle", "merge", "1.bundle", "2.bundle", "1.bundle", "-o", "b"), entries=2
        )
        for value in "12":
            self.write("v.h", f"#define V {value}")
            self.tool("compile", "k.cu", "--kernel", "k", "-o", "served.cubin", CUKILN_BUNDLES="b", **SERVED)
            self.assertEqual(self.read("served.cubin"), self.read(f"{value}.cubin"))
        self.write("v.h", "#define V 3")
        self.assertEqual(
            len(self.json("bundle", "verify", "b", "--manifest", "m.json", status=1)["missing"]), 1
        )

    def test_explain_names_the_header_that_the_scan_cannot_see(self):
        self.write("v.h", "#define V 1")
        self.tool("compile", "k.cu", "--kernel", "k")
        self.write("v.h", "#define V 2")
        self.assertIn("header v.h changed", self.tool("cache", "explain", "k.cu", "--kernel", "k").stdout)


class FirstRelease(Scenario):
    def setUp(self):
        super().setUp()
        shutil.copytree(Path(__file__).parents[1] / "fixtures/release1", self.dir, dirs_exist_ok=True)

    def serve(self, *words, bundle="kernels.bundle", **settings):
        return self.json("compile", *words, CUKILN_BUNDLES=bundle, **SERVED, **settings)

    def test_its_bundle_serves_also_after_a_merge(self):
        self.tool("precompile", self.manifest({"source": "add.cu", "kernel": "add<1>"}), "--bundle", "new")
        self.tool("bundle", "merge", "kernels.bundle", "new", "-o", "merged")
        for bundle in ("kernels.bundle", "merged"):
            words = ("plain.cu", "--kernel", "k<cukiln::bf16>", "-DV=1", "--option=-UW")
            self.assert_holds(self.serve(*words, bundle=bundle), origin="bundle")
            self.assert_holds(self.serve("named.cu", "--kernel", "k", bundle=bundle), origin="bundle")

    def test_what_it_could_get_wrong_is_not_served_and_is_listed(self):
        self.serve("next.cu", "--kernel", "k", "-I.", status=1)
        (self.dir / "named.cu").rename(self.dir / "renamed.cu")
        self.serve("renamed.cu", "--kernel", "k", status=1)
        self.write("kernels.json", self.read("kernels.json").decode().replace("named.cu", "renamed.cu"))
        verdict = self.json("bundle", "verify", "kernels.bundle", "--manifest", "kernels.json", status=1)
        self.assert_holds(verdict, good=3, damaged=[])
        self.assertRegex("\n".join(verdict["untrusted"]), "#include_next.*\n.*__FILE__")

    def test_its_cache_opens(self):
        self.assert_holds(self.json("cache", "verify", "--dir", "entries"), damaged=[])
        (entry,) = self.json("cache", "ls", "--dir", "entries")["entries"]
        self.assert_holds(
            self.json("cache", "show", entry["key"], "--dir", "entries"), format=1, symbol="_Z1kPPKc"
        )
