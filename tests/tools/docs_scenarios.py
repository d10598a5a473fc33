"""The manual's examples compile, and its links lead somewhere."""

import os
import re
import subprocess
from pathlib import Path

from scenario import Scenario

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


# What a fragment may use without declaring it.
CPP_NAMES = """
#include <cukiln/cukiln.hpp>
#include <cukiln/deploy.hpp>
#include <cukiln/ops.hpp>
extern cukiln::Runtime runtime;
extern cukiln::Stream stream;
extern cukiln::TensorView x, y, weight, out, out_sf, a, b, a_scale, b_scale, expert_end;
extern cukiln::TensorView q, k_cache, v_cache, table, lengths;
extern cukiln::TensorView gate_up, down, logits, bias, topk_idx, topk_weights, tokens, gate, up;
extern cukiln::Workspace workspace;
extern void* scratch;
extern int rows, width, local_rank, bytes_read, bytes_written;
void launch_anything(cukiln::Stream), report(const std::string&);
"""
C_NAMES = """
#include <cukiln/cukiln.h>
extern cukiln_runtime* runtime;
extern cukiln_stream stream;
extern DLTensor x, y;
extern int rows;
extern float factor;
void* your_allocator(size_t);
"""


def examples(language):
    found = [
        code
        for page in PAGES
        for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert found
    return found


def as_file(code, number):
    """A fragment becomes a function's body."""
    if re.search(r"^(void |namespace \{)", code, re.MULTILINE):
        return code
    includes = "".join(re.findall(r"^#include.*\n", code, re.MULTILINE))
    return f"{includes}void example_{number}(void) {{\n{code.removeprefix(includes)}}}\n"


class Manual(Scenario):
    def test_cpp_and_c_examples_compile(self):
        build = Path(os.environ["CUKILN_TEST_BUILD"])
        folders = [
            f"-I{folder}" for folder in (ROOT / "include", build / "include", build / "generated/include")
        ]
        for language, names, options in (
            ("cpp", CPP_NAMES, ["-xc++", "-std=c++20"]),
            ("c", C_NAMES, ["-xc", "-Werror"]),
        ):
            text = names + "".join(as_file(code, number) for number, code in enumerate(examples(language)))
            subprocess.run(
                [os.environ["CXX"], "-fsyntax-only", *folders, *options, "-"],
                input=text,
                text=True,
                check=True,
            )

    def test_cuda_examples_compile(self):
        for code in examples("cuda"):
            self.write("example.cu", code)
            self.tool("compile", "example.cu", "--kernel", re.search(r"__global__ void (\w+)", code)[1])

    def test_the_description_that_it_shows_is_the_samples(self):
        self.assertIn(
            (ROOT / "samples/own_operation/operations/soft_cap/operation.cpp").read_text(), examples("cpp")
        )

    def test_links_lead_to_files_and_headings(self):
        for page in PAGES:
            for path, anchor in re.findall(
                r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)",
                re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL),
            ):
                with self.subTest(f"{page.name}: {path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                        self.assertIn(
                            anchor,
                            [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings],
                        )
