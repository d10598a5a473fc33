#include <cukiln/ops/engram.hpp>

#include "mhc/streams_operation.hpp"

namespace cukiln::engram {
namespace {

using namespace detail;

class EngramHash final : public Operation {
 public:
  EngramHash() : Operation("engram.engram_hash", "Maps each token's n-grams to embedding rows") {}

  TensorField ids = input("ngram_token_ids", "Each token and those before it, (num_tokens, max_ngram_size)");
  TensorField multipliers = input("multipliers", "(num_layers, max_ngram_size)");
  TensorField vocab_sizes =
      input("vocab_sizes", "(num_layers, max_ngram_size - 1, num_tables); a size below 1 counts as 1");
  TensorField offsets = input("offsets", "The first row of each table");
  TensorField out = output("out", "Rows, (num_layers, num_tokens, (max_ngram_size - 1) * num_tables)");

  Field<std::int64_t> num_tokens = count("num_tokens", "Tokens").usual(8001);
  Field<std::int64_t> longest = size("max_ngram_size", "The longest n-gram").at_least(2).at_most(64).usual(3);
  Field<std::int64_t> tables = size("num_tables", "Tables for each length").at_most(65536).usual(8);
  Field<std::int64_t> layers = count("num_layers", "Layers").at_most(65535).usual(2);

  void infer(Call& call) const override {
    call.set(num_tokens, call.ranked(ids, 2).shape[0]);
    call.set(longest, call[ids].shape[1]);
    call.set(layers, call.ranked(vocab_sizes, 3).shape[0]);
    call.set(tables, call[vocab_sizes].shape[2]);
  }

  void layout(Layouts& layouts) const override {
    const Extent tokens = layouts.extent(num_tokens), depth = layouts.extent(layers);
    const std::int64_t columns = (layouts[longest] - 1) * layouts[tables];
    layouts.set(ids, DType::i32, {tokens, layouts[longest]}).any_row_stride();
    layouts.set(multipliers, DType::i64, {depth, layouts[longest]});
    layouts.set(vocab_sizes, DType::i32, {depth, layouts[longest] - 1, layouts[tables]});
    layouts.set(offsets, DType::i32, {depth, columns});
    layouts.set(out, DType::i32, {depth, tokens, columns});
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "engram/hash.cu", "engram_hash", plan[longest], plan[tables], kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0,
                 {.grid = {ceil_div(call[num_tokens] * call[out].shape[2], kThreads), call[layers]},
                  .block = kThreads},
                 call[ids].data, call[ids].strides[0], call[multipliers].data, call[vocab_sizes].data,
                 call[offsets].data, call[out].data, call[num_tokens], launches.faults());
  }

  void generate(const Call& call, host::Random& random) const override {
    random.fill_integers(call[ids], -3, 100'000);
    random.fill_integers(call[multipliers], 0, std::int64_t{1} << 50);
    random.fill_integers(call[vocab_sizes], 100'000, 1'000'000);
    random.fill_integers(call[offsets], 0, 16'000'000);
  }

  void reference(const Call& call) const override {
    const host::Elements id(call[ids]), factor(call[multipliers]), sizes(call[vocab_sizes]);
    const host::Elements first_row(call[offsets]), rows(call[out]);
    for (int layer = 0; layer < call[layers]; ++layer) {
      for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
        std::uint64_t hash = 0;
        for (int n = 0; n < call[longest]; ++n) {
          hash ^=
              static_cast<std::uint64_t>(id.raw<std::int32_t>(t, n)) * factor.raw<std::uint64_t>(layer, n);
          for (int table = 0; n > 0 && table < call[tables]; ++table) {
            const std::int64_t modulus = std::max(sizes.raw<std::int32_t>(layer, n - 1, table), 1);
            const std::int64_t column = (n - 1) * call[tables] + table;
            const std::int64_t row = (static_cast<std::int64_t>(hash) % modulus + modulus) % modulus;
            rows.raw<std::int32_t>(layer, t, column) =
                static_cast<std::int32_t>(row + first_row.raw<std::int32_t>(layer, column));
          }
        }
      }
    }
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=77", "num_tokens=300 max_ngram_size=5 num_tables=3 num_layers=3"};
  }

 private:
  static constexpr std::int64_t kThreads = 512;
};

const Registration kEngramHash = registration<EngramHash>();

}  // namespace

void engram_hash(Runtime& runtime, Stream stream, const TensorView& ngram_token_ids,
                 const TensorView& multipliers, const TensorView& vocab_sizes, const TensorView& offsets,
                 const TensorView& out) {
  run_with(runtime, stream, described<EngramHash>(),
           {ngram_token_ids, multipliers, vocab_sizes, offsets, out});
}

}  // namespace cukiln::engram
