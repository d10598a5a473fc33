#include <cstring>
#include "common/describing.hpp"

namespace cukiln::transpose {
namespace {

/// A thread loads 16 bytes from each of `rows` rows; `down` x `across` threads make a tile.
struct Tile {
  i64 rows, across, down;
};

enum Variant { kManyRows, kFewRows, kAnyAlignment };

constexpr Tile tile_for(int element_bytes, Variant variant) {
  if (variant == kFewRows) return {2, element_bytes == 1 ? 2 : 4, 64};
  return element_bytes == 1 ? Tile{8, 16, 16} : Tile{16 / element_bytes, 16, 16};
}

struct BatchedTranspose final : Operation {
  /// Leaves room for a tile past the edge in a 32-bit index.
  static constexpr i64 kMaxSide = (i64{1} << 31) - 1024;

  Size num_tokens = count("num_tokens", "Rows of a matrix").at_most(kMaxSide).usual(8064);
  Size hidden = count("hidden", "Columns of a matrix").at_most(kMaxSide).usual(7168);
  Size batch = count("batch", "Matrices").usual(1);
  Type dtype = inferred<DType>("dtype", "The dtype of x").usual(DType::bf16);
  Tensor x = input("x", "Matrices", dtype, {batch, num_tokens, hidden}).any_row_stride();
  Tensor out = output("out", "The same bits, transposed", dtype, {batch, hidden, num_tokens});

  BatchedTranspose()
      : Operation("transpose.batched_transpose", "Swaps the last two axes of a stack of matrices") {
    examples({"batch=3 num_tokens=200 hidden=328", "batch=2 num_tokens=272 hidden=144 dtype=e4m3",
              "batch=2 num_tokens=131 hidden=77 dtype=i8", "num_tokens=132 hidden=68 dtype=f32",
              "batch=5 num_tokens=33 hidden=70 dtype=i64"});
  }

  void prepare(Plan& plan) const override {
    require(plan[dtype] != DType::e2m1,
            "x is e2m1, whose bytes each hold two columns; view it as i8 to move the bytes");
    const int bytes = size_of(plan[dtype]);
    const DType bits = bytes == 1   ? DType::u8
                       : bytes == 2 ? DType::u16
                       : bytes == 4 ? DType::u32
                                    : DType::u64;
    for (const Variant variant : {kManyRows, kFewRows, kAnyAlignment}) {
      const Tile tile = tile_for(bytes, variant);
      plan.add(variant, "batched_transpose", bits, tile.rows, tile.across, tile.down, bytes == 1,
               variant != kAnyAlignment);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    const int bytes = size_of(call[dtype]);
    const bool is_aligned = alignment_of(call[x]) >= 16 && call[hidden] * bytes % 16 == 0;
    const bool is_small = call[batch] * call[num_tokens] <= 128;
    const Variant variant = !is_aligned ? kAnyAlignment : is_small ? kFewRows : kManyRows;
    const Tile tile = tile_for(bytes, variant);
    const i64 tiles = call[batch] * ceil_div(call[num_tokens], tile.rows * tile.down) *
                      ceil_div(call[hidden], tile.across * 16 / bytes);
    launches.add(variant, {.grid = tiles, .block = tile.across * tile.down}, call.data(x), call[x].strides[0],
                 call[x].strides[1], call.data(out), call.narrow(num_tokens), call.narrow(hidden));
  }

  void generate(const Call& call, host::Random& random) const override {
    is_floating(call[dtype]) ? random.fill_normal(call[x]) : random.fill_integers(call[x], 0, 128);
  }

  void reference(const Call& call) const override {
    const host::Elements from(call[x]);
    const host::Elements to(call[out]);
    for (i64 matrix = 0; matrix < call[batch]; ++matrix) {
      for (i64 row = 0; row < call[num_tokens]; ++row) {
        for (i64 column = 0; column < call[hidden]; ++column) {
          std::memcpy(&to.raw<char>(matrix, column, row), &from.raw<char>(matrix, row, column),
                      size_of(call[dtype]));
        }
      }
    }
  }
};

const Registered<BatchedTranspose> kBatchedTranspose;

}  // namespace
}  // namespace cukiln::transpose
