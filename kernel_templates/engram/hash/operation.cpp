#include "engram/gate.hpp"

namespace cukiln::engram {
namespace {

struct EngramHash final : Operation {
  static constexpr i64 kThreads = 512;

  Size num_tokens = count("num_tokens", "Tokens").usual(8001);
  Size longest = size("max_ngram_size", "The longest n-gram").between(2, 64).usual(3);
  Size tables = size("num_tables", "Tables for each length").at_most(65536).usual(8);
  Size layers = count("num_layers", "Layers").at_most(65535).usual(2);
  Tensor ids = input("ngram_token_ids", "Each token and those before it", DType::i32, {num_tokens, longest})
                   .any_row_stride()
                   .integers(-3, 100'000);
  Tensor multipliers =
      input("multipliers", "The hash's factors", DType::i64, {layers, longest}).integers(0, i64{1} << 50);
  Tensor vocab_sizes =
      input("vocab_sizes", "The rows of each table", DType::i32, {layers, longest - 1, tables})
          .integers(100'000, 1'000'000);
  Tensor offsets =
      input("offsets", "The first row of each table", DType::i32, {layers, (longest - 1) * tables})
          .integers(0, 16'000'000);
  Tensor mask = image_mask(*this, num_tokens, "True makes every row of a token -1");
  Tensor out = output("out", "Rows", DType::i32, {layers, num_tokens, (longest - 1) * tables});

  EngramHash() : Operation("engram.engram_hash", "Maps each token's n-grams to embedding rows") {
    cpp("(ngram_token_ids, multipliers, vocab_sizes, offsets, out, image_token_mask = {})");
    python("(ngram_token_ids, multipliers, vocab_sizes, offsets, image_token_mask)");
    examples({"num_tokens=77",
              "num_tokens=300 max_ngram_size=5 num_tables=3 num_layers=3 has_image_token_mask=true"});
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "engram_hash", plan[longest], plan[tables], kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0,
                 {.grid = {ceil_div(call[num_tokens] * call[out].shape[2], kThreads), call[layers]},
                  .block = kThreads},
                 call.data(ids), call[ids].strides[0], call.data(multipliers), call.data(vocab_sizes),
                 call.data(offsets), call.data(out), call.data(mask), call[num_tokens], launches.faults());
  }

  void reference(const Call& call) const override {
    const host::Elements id(call[ids]), factor(call[multipliers]), sizes(call[vocab_sizes]);
    const host::Elements first_row(call[offsets]), rows(call[out]);
    for (int layer = 0; layer < call[layers]; ++layer) {
      for (i64 t = 0; t < call[num_tokens]; ++t) {
        std::uint64_t hash = 0;
        for (int n = 0; n < call[longest]; ++n) {
          hash ^=
              static_cast<std::uint64_t>(id.raw<std::int32_t>(t, n)) * factor.raw<std::uint64_t>(layer, n);
          for (int table = 0; n > 0 && table < call[tables]; ++table) {
            const i64 modulus = std::max(sizes.raw<std::int32_t>(layer, n - 1, table), 1);
            const i64 column = (n - 1) * call[tables] + table;
            const i64 row = (static_cast<i64>(hash) % modulus + modulus) % modulus;
            rows.raw<std::int32_t>(layer, t, column) =
                is_masked(call, mask, t)
                    ? -1
                    : static_cast<std::int32_t>(row + first_row.raw<std::int32_t>(layer, column));
          }
        }
      }
    }
  }
};

const Registered<EngramHash> kEngramHash;

}  // namespace
}  // namespace cukiln::engram
