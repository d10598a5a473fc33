"""Times cukiln.attention's MLA operations beside FlashMLA's dense decode and PyTorch's products.

    python benchmarks/peers/mla.py decode fp8 around --library vllm/_flashmla_C.abi3.so

The library is FlashMLA as vLLM's wheel has it. Its plan is made beforehand and not timed; its merge is.
Calls are timed as in delta.py.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import torch
from delta import Case, normal, report
from torch import Tensor

from cukiln import attention

SCALE = 192**-0.5
PAGE = 64
#: Requests, their mean length, whether lengths vary, heads and query tokens.
SHAPES = [(128, 4096, False, heads, 1) for heads in (16, 32, 64, 96, 128)]
SHAPES += [(128, 4096, False, 128, 2), (128, 4096, True, 32, 1), (128, 4096, True, 128, 1)]
SHAPES += [(8, 4096, False, 32, 1), (1, 65536, False, 32, 1), (512, 256, True, 32, 1)]
#: q, the cache, the block tables and the lengths.
Problem = tuple[Tensor, Tensor, Tensor, Tensor]


def problem(batch: int, length: int, ragged: bool, heads: int, queries: int) -> Problem:
    lengths = torch.randint(1, 2 * length, (batch,)) if ragged else torch.full((batch,), length)
    pages = batch * -(-int(lengths.max()) // PAGE)
    table = torch.randperm(pages).view(batch, -1)
    return (
        normal(batch, queries, heads, 576),
        normal(pages, PAGE, 576),
        table.int().cuda(),
        lengths.int().cuda(),
    )


def flash_mla_call(q: Tensor, cache: Tensor, table: Tensor, lengths: Tensor) -> Callable[[], list[Tensor]]:
    run = partial(
        torch.ops._flashmla_C.dense_decode_fwd, q, cache[:, :, None], 512, lengths, table, SCALE, True
    )
    _, _, plan, splits = run(None, None, None)
    return partial(run, plan, splits, None)


def name_of(batch: int, length: int, ragged: bool, heads: int, queries: int) -> str:
    return f"{batch} x {'about ' * ragged}{length}, {heads} heads, {queries} queries"


def decode_cases() -> Iterator[Case]:
    for shape in SHAPES:
        arguments = problem(*shape)
        ours, theirs = (
            partial(attention.mla_decode, *arguments, SCALE, return_lse=True),
            flash_mla_call(*arguments),
        )
        torch.testing.assert_close(ours()[0], theirs()[0], rtol=2**-6, atol=2e-2)
        yield Case(name_of(*shape), {"cukiln": ours, "FlashMLA": theirs})


def fp8_cases() -> Iterator[Case]:
    for heads in (16, 32, 128):
        q, cache, table, lengths = problem(128, 4096, False, heads, 1)
        calls: dict[str, Callable[[], object]] = {
            name: partial(attention.mla_decode, q, pages, table, lengths, SCALE, return_lse=True)
            for name, pages in (("cukiln", cache.to(torch.float8_e4m3fn)), ("bf16 cache", cache))
        }
        yield Case(f"e4m3, {name_of(128, 4096, False, heads, 1)}", calls)


def around_cases() -> Iterator[Case]:
    for tokens, heads in ((8, 32), (128, 32), (128, 128)):
        w_k, w_v = normal(heads, 256, 512).split(128, dim=1)
        q_nope, q_pe = normal(tokens, heads, 192).split(128, dim=2)
        x = normal(tokens, heads, 512)
        yield Case(
            f"mla_absorb_k, {tokens} tokens, {heads} heads",
            {
                "cukiln": partial(attention.mla_absorb_k, q_nope, q_pe, w_k),
                "torch.bmm": partial(torch.bmm, q_nope.transpose(0, 1), w_k),
            },
        )
        yield Case(
            f"mla_absorb_v, {tokens} tokens, {heads} heads",
            {
                "cukiln": partial(attention.mla_absorb_v, x, w_v),
                "torch.bmm": partial(torch.bmm, x.transpose(0, 1), w_v.mT),
            },
        )
    rows, cache, slots = (
        normal(128, 576),
        normal(128, PAGE, 576),
        torch.randperm(128 * PAGE, device="cuda")[:128],
    )
    yield Case(
        "mla_append, 128 tokens",
        {
            "cukiln": partial(attention.mla_append, rows[:, :512], rows[:, 512:], cache, slots),
            "index_copy_": partial(cache.view(-1, 576).index_copy_, 0, slots, rows),
        },
    )


PARTS = {"decode": decode_cases, "fp8": fp8_cases, "around": around_cases}


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    parser.add_argument("--library", help="for decode")
    parser.add_argument("--samples", type=int, default=15)
    options = parser.parse_args()
    if "decode" in options.parts:
        if options.library is None:
            parser.error("decode needs --library")
        torch.ops.load_library(options.library)
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    for part in options.parts:
        report(PARTS[part](), options.samples, None)


if __name__ == "__main__":
    main()
