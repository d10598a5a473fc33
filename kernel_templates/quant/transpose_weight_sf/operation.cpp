#include <bit>
#include "common/describing.hpp"
#include "quant/transpose_weight_sf/arguments.cuh"

namespace cukiln::quant {
namespace {

struct TransposeWeightScales final : Operation {
  Size num_groups = count("num_groups", "Matrices in the first weight").at_most(16384).usual(8);
  Size num_weights =
      count("num_weights", "The length of each list").between(1, i64{4} * kWeightsInLaunch).usual(2);
  Size row_blocks = count("row_blocks", "Its scales down a matrix").usual(128);
  Size column_blocks = count("column_blocks", "Its scales across one").usual(224);
  Size block_size = integer("block_size", "The side of a block").one_of({32, 64, 128}).usual(32);
  Tensor sf = listed(input("sf", "Powers of two; the sizes may differ from one weight to the next",
                           DType::f32, {num_groups, row_blocks, column_blocks}));
  Tensor sf0 = result("sf0", "Packed scales for each row", row_blocks, column_blocks);
  Tensor sf1 = result("sf1", "The same for the transposed weight", column_blocks, row_blocks);

  TransposeWeightScales()
      : Operation("quant.batched_transpose_weight_sf",
                  "Packs the block scales of weights for products in both directions") {
    sf.drawn([](const TensorView& view, const Call&, host::Random& random) {
      host::Random::fill(view, [&] { return std::exp2(random.integer(-9, 9)); });
    });
    python("_*(sf, block_size, sf0, sf1) -> None");
    examples({"num_groups=2 num_weights=3 row_blocks=5 column_blocks=7",
              "num_groups=1 num_weights=100 row_blocks=1 column_blocks=4 block_size=128"});
  }

  Tensor listed(const Tensor& tensor) const {
    return tensor.list_of(num_weights).sized_by([this](Values& values, const Call& call, i64 item) {
      const TensorView& scales = call.list(sf)[item];
      values.set(num_groups, scales.shape[0]), values.set(row_blocks, scales.shape[1]),
          values.set(column_blocks, scales.shape[2]);
    });
  }

  Tensor result(const char* name, const char* doc, const Size& spread, const Size& packed) {
    const Formula lines = spread * block_size, words = ceil_div(packed, 4);
    return listed(output(name, doc, DType::i32, {num_groups, lines, words})
                      .strided({lines * words, 1, lines})
                      .aligned(16));
  }

  void prepare(Plan& plan) const override { plan.add(0, "batched_transpose_weight_sf", plan[block_size]); }

  void bind(const Call& call, Launches& launches) const override {
    for (i64 first = 0; first < call[num_weights]; first += kWeightsInLaunch) {
      WeightTable table{.count =
                            static_cast<int>(std::min<i64>(call[num_weights] - first, kWeightsInLaunch))};
      i64 blocks = 0;
      for (int at = 0; at < table.count; ++at) {
        const TensorView &scales = call.list(sf)[first + at], &by_row = call.list(sf0)[first + at],
                         &by_column = call.list(sf1)[first + at];
        const i64 words =
            round_up(by_row.numel() / call[block_size], kWarp) + by_column.numel() / call[block_size];
        require(words >> 31 == 0 && scales.numel() >> 32 == 0, "sf[", first + at, "] has ", scales.numel(),
                " scales, which is too many; split its groups");
        table.weights[at] = {Address{scales.data},
                             Address{by_row.data},
                             Address{by_column.data},
                             static_cast<u32>(scales.shape[0]),
                             static_cast<u32>(scales.shape[1]),
                             static_cast<u32>(scales.shape[2]),
                             static_cast<u32>(blocks)};
        blocks += ceil_div(words, kWeightThreads);
      }
      launches.add(0, {.grid = blocks, .block = kWeightThreads}, table, launches.faults());
    }
  }

  void reference(const Call& call) const override {
    for (i64 item = 0; item < call[num_weights]; ++item) {
      TensorView scales = call.list(sf)[item];
      spread(scales, call.list(sf0)[item], call[block_size]);
      std::swap(scales.shape[1], scales.shape[2]), std::swap(scales.strides[1], scales.strides[2]);
      spread(scales, call.list(sf1)[item], call[block_size]);
    }
  }

  static void spread(const TensorView& scales, const TensorView& words, i64 block) {
    for (i64 at = 0; at < words.numel(); ++at) {
      const i64 group = at / words.shape[2] / words.shape[1], line = at / words.shape[2] % words.shape[1],
                first = at % words.shape[2] * 4;
      u32 word = 0;
      for (i64 column = first; column < std::min(first + 4, scales.shape[2]); ++column)
        word |= (std::bit_cast<u32>(host::Elements(scales).get(group, line / block, column)) >> 23 & 255)
                << (column - first) * 8;
      host::Elements(words).raw<u32>(group, line, first / 4) = word;
    }
  }
};

const Registered<TransposeWeightScales> kTransposeWeightScales;

}  // namespace
}  // namespace cukiln::quant
