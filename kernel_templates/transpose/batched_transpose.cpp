#include <cstring>
#include <cukiln/detail/dispatch.hpp>
#include <cukiln/ops/transpose.hpp>

namespace cukiln::transpose {
namespace {

using namespace detail;

/// A thread loads 16 bytes from each of `rows` rows; `down` x `across` threads make a tile.
struct Tile {
  std::int64_t rows, across, down;
};

enum Variant { kManyRows, kFewRows, kAnyAlignment };

constexpr Tile tile_for(int element_bytes, Variant variant) {
  if (variant == kFewRows) return {2, element_bytes == 1 ? 2 : 4, 64};
  return element_bytes == 1 ? Tile{8, 16, 16} : Tile{16 / element_bytes, 16, 16};
}

class BatchedTranspose final : public Operation {
 public:
  BatchedTranspose()
      : Operation("transpose.batched_transpose", "Swaps the last two axes of a stack of matrices") {}

  TensorField x = input("x", "(batch, num_tokens, hidden), with a unit last stride");
  TensorField out = output("out", "(batch, hidden, num_tokens)");

  Field<std::int64_t> num_tokens = count("num_tokens", "Rows of a matrix").at_most(kMaxSide).usual(8064);
  Field<std::int64_t> hidden = count("hidden", "Columns of a matrix").at_most(kMaxSide).usual(7168);
  Field<std::int64_t> batch = count("batch", "Matrices").usual(1);
  Field<DType> dtype = inferred<DType>("dtype", "The dtype of x").usual(DType::bf16);

  void infer(Call& call) const override {
    const TensorView& given = call.ranked(x, 3);
    call.set(batch, given.shape[0]);
    call.set(num_tokens, given.shape[1]);
    call.set(hidden, given.shape[2]);
    call.set(dtype, given.dtype);
  }

  void layout(Layouts& layouts) const override {
    const Extent rows = layouts.extent(num_tokens);
    const Extent columns = layouts.extent(hidden);
    layouts.set(x, layouts[dtype], {layouts.extent(batch), rows, columns}).any_row_stride();
    layouts.set(out, layouts[dtype], {layouts.extent(batch), columns, rows});
  }

  void prepare(Plan& plan) const override {
    const int bytes = size_of(plan[dtype]);
    const DType bits = bytes == 1   ? DType::u8
                       : bytes == 2 ? DType::u16
                       : bytes == 4 ? DType::u32
                                    : DType::u64;
    for (const Variant variant : {kManyRows, kFewRows, kAnyAlignment}) {
      const Tile tile = tile_for(bytes, variant);
      plan.add(variant, "transpose/batched_transpose.cu", "batched_transpose", bits, tile.rows, tile.across,
               tile.down, bytes == 1, variant != kAnyAlignment);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    const int bytes = size_of(call[dtype]);
    const bool is_aligned = alignment_of(call[x]) >= 16 && call[hidden] * bytes % 16 == 0;
    const bool is_small = call[batch] * call[num_tokens] <= 128;
    const Variant variant = !is_aligned ? kAnyAlignment : is_small ? kFewRows : kManyRows;
    const Tile tile = tile_for(bytes, variant);
    const std::int64_t tiles = call[batch] * ceil_div(call[num_tokens], tile.rows * tile.down) *
                               ceil_div(call[hidden], tile.across * 16 / bytes);
    launches.add(variant, {.grid = tiles, .block = tile.across * tile.down}, call[x].data, call[x].strides[0],
                 call[x].strides[1], call[out].data, static_cast<int>(call[num_tokens]),
                 static_cast<int>(call[hidden]));
  }

  void generate(const Call& call, host::Random& random) const override {
    is_floating(call[dtype]) ? random.fill_normal(call[x]) : random.fill_integers(call[x], 0, 128);
  }

  void reference(const Call& call) const override {
    const host::Elements from(call[x]);
    const host::Elements to(call[out]);
    for (std::int64_t matrix = 0; matrix < call[batch]; ++matrix) {
      for (std::int64_t row = 0; row < call[num_tokens]; ++row) {
        for (std::int64_t column = 0; column < call[hidden]; ++column) {
          std::memcpy(&to.raw<char>(matrix, column, row), &from.raw<char>(matrix, row, column),
                      size_of(call[dtype]));
        }
      }
    }
  }

  std::vector<std::string> examples() const override {
    return {
        "batch=3 num_tokens=200 hidden=328",         "batch=2 num_tokens=272 hidden=144 dtype=e4m3",
        "batch=2 num_tokens=131 hidden=77 dtype=i8", "num_tokens=132 hidden=68 dtype=f32",
        "batch=5 num_tokens=33 hidden=70 dtype=i64",
    };
  }

 private:
  /// Leaves room for a tile past the edge in a 32-bit index.
  static constexpr std::int64_t kMaxSide = (std::int64_t{1} << 31) - 1024;
};

const Registration kBatchedTranspose = registration<BatchedTranspose>();

TensorView as_one_of_a_stack(const char* name, const TensorView& matrix) {
  require(matrix.rank == 2, "transpose: ", name, " has rank ", matrix.rank, "; expected 2");
  TensorView stack(matrix.data, matrix.dtype, {1, matrix.shape[0], matrix.shape[1]},
                   {0, matrix.strides[0], matrix.strides[1]});
  stack.device = matrix.device;
  return stack;
}

}  // namespace

void batched_transpose(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& out) {
  const auto& op = described<BatchedTranspose>();
  Call call(op);
  call.set(op.x, x);
  call.set(op.out, out);
  run(runtime, stream, call);
}

void transpose(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& out) {
  const TensorView stack = as_one_of_a_stack("x", x);
  batched_transpose(runtime, stream, stack, as_one_of_a_stack("out", out));
}

}  // namespace cukiln::transpose
