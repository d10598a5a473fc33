// The two products around attention.mla_decode, which spare it expanding the cache into keys and values.
#include <array>
#include <numeric>

#include "attention/mla_absorb/arguments.cuh"
#include "common/describing.hpp"

namespace cukiln::attention::mla {
namespace {

/// Its subclasses declare their tensors.
struct Absorption : Operation {
  Size num_tokens = count("num_tokens", "Query tokens").at_most(INT32_MAX).usual(128);
  Size num_heads = size("num_heads", "Query heads").at_most(1024).usual(32);
  Size head_dim =
      size("head_dim", "Channels of a head outside the latent space").multiple_of(32).at_most(256).usual(128);
  Type dtype = dtypes("dtype", "Of all tensors", {DType::bf16, DType::f16}).defaults_to(DType::bf16);

  Absorption(const char* name, const char* summary) : Operation(name, summary) {
    within({.relative = 0x1p-7, .absolute = 1e-4});
  }

  Tensor rows(const char* name, const char* doc, const Formula& channels) {
    return input(name, doc, dtype, {num_tokens, num_heads, channels}).any_row_stride().aligned(16);
  }
  Tensor weights(const char* name, const char* doc) {
    return input(name, doc, dtype, {num_heads, head_dim, kLatent})
        .any_row_stride()
        .aligned(16)
        .normal(0, 0.05);
  }

  struct Tiling {
    i64 tokens, columns, shared_bytes;
  };
  /// A small tiling spreads few tokens' weights over many SMs. A large one reads each operand less often.
  using Tilings = std::array<Tiling, 2>;

  void add_kernels(Plan& plan, i64 depth, i64 columns, i64 many_columns, bool transposed) const {
    const auto tiling_of = [&](i64 tokens, i64 width) {
      const i64 padded_rows = 2 * tokens + (transposed ? width : depth);
      return Tiling{tokens, width,
                    2 * (depth * (tokens + width) + tokens * width + kRowPadding * padded_rows)};
    };
    Tilings tilings{tiling_of(32, columns), tiling_of(64, many_columns)};
    if (tilings[1].shared_bytes > plan.max_shared_bytes()) tilings[1] = tilings[0];
    plan.keep(tilings);
    for (int id = 0; id < 2; ++id) {
      const Tiling& tiling = tilings[id];
      plan.add(id, "mla_project", plan[dtype], tiling.tokens, depth, tiling.columns, transposed,
               tiling.shared_bytes);
    }
  }

  void launch(const Call& call, Launches& launches, const Projection& projection, i64 all_columns) const {
    const auto& tilings = launches.kept<Tilings>();
    const int id = call[num_tokens] > tilings[0].tokens ? 1 : 0;
    const Tiling& tiling = tilings[id];
    launches.add(
        id,
        {.grid = {ceil_div(call[num_tokens], tiling.tokens), call[num_heads], all_columns / tiling.columns},
         .block = tiling.tokens * kThreadsPerToken,
         .shared_bytes = tiling.shared_bytes},
        projection);
  }

  static Matrices by_token(const TensorView& view) { return {view.data, view.strides[1], view.strides[0]}; }
  static Matrices by_head(const TensorView& view) { return {view.data, view.strides[0], view.strides[1]}; }

  void multiply_on_host(const Call& call, const Tensor& x, const Tensor& w, const Tensor& out,
                        bool transposed) const {
    const host::Elements from = call.elements(x), matrices = call.elements(w), to = call.elements(out);
    const i64 depth = transposed ? kLatent : call[head_dim], columns = transposed ? call[head_dim] : kLatent;
    std::vector<double> matrix(columns * depth), row(depth);
    for (i64 head = 0; head < call[num_heads]; ++head) {
      for (i64 i = 0; i < std::ssize(matrix); ++i)
        matrix[i] =
            transposed ? matrices.get(head, i / depth, i % depth) : matrices.get(head, i % depth, i / depth);
      for (i64 token = 0; token < call[num_tokens]; ++token) {
        for (i64 i = 0; i < depth; ++i) row[i] = from.get(token, head, i);
        for (i64 column = 0; column < columns; ++column)
          to.set(std::inner_product(row.begin(), row.end(), &matrix[column * depth], 0.0), token, head,
                 column);
      }
    }
  }

  Cost cost(const Call& call) const override {
    return {.bytes = Operation::cost(call).bytes,
            .flops = 2 * static_cast<double>(call[num_tokens] * call[num_heads] * call[head_dim] * kLatent)};
  }
};

struct AbsorbKeys final : Absorption {
  Tensor q_nope = rows("q_nope", "The queries' parts that meet W_k", head_dim);
  Tensor q_pe =
      rows("q_pe", "Their parts that meet the cached key parts", kKeyPart).optional().usually_given();
  Tensor w_k = weights("w_k", "What turns a latent into each head's key");
  Tensor out = output("out", "The queries for attention.mla_decode", dtype,
                      {num_tokens, num_heads, choose(q_pe.given(), kLatent + kKeyPart, kLatent)})
                   .any_row_stride()
                   .aligned(16);

  AbsorbKeys()
      : Absorption("attention.mla_absorb_k", "Takes queries into the latent space: [q_nope * W_k, q_pe]") {
    cpp("(q_nope, q_pe, w_k, out)");
    python("(q_nope, q_pe, w_k, *) -> out");
    examples({"num_tokens=35 num_heads=2 head_dim=32",
              "num_tokens=3 num_heads=3 head_dim=192 dtype=f16 has_q_pe=false"});
  }

  void prepare(Plan& plan) const override {
    const i64 columns = plan[head_dim] <= 128 ? 128 : 64;
    add_kernels(plan, plan[head_dim], columns, columns, false);
  }

  void bind(const Call& call, Launches& launches) const override {
    launch(call, launches,
           {by_token(call[q_nope]), by_head(call[w_k]), by_token(call[q_pe]), by_token(call[out]),
            call[num_tokens]},
           kLatent);
  }

  void reference(const Call& call) const override {
    multiply_on_host(call, q_nope, w_k, out, false);
    if (!call.has(q_pe) || call[num_tokens] == 0) return;
    TensorView tail = call[out].at(&call.elements(out).raw<std::uint16_t>(0, 0, kLatent));
    tail.shape[2] = kKeyPart;
    host::copy(call[q_pe], tail);
  }
};

struct AbsorbValues final : Absorption {
  Tensor x = rows("x", "The results of attention.mla_decode", kLatent);
  Tensor w_v = weights("w_v", "What turns a latent into each head's value");
  Tensor out = output("out", "Each head's attention", dtype, {num_tokens, num_heads, head_dim})
                   .any_row_stride()
                   .aligned(16);

  AbsorbValues()
      : Absorption("attention.mla_absorb_v", "Takes results out of the latent space: x * transpose(W_v)") {
    examples({"num_tokens=35 num_heads=2 head_dim=64", "num_tokens=3 num_heads=1 head_dim=256 dtype=f16"});
  }

  void prepare(Plan& plan) const override {
    add_kernels(plan, kLatent, 32, plan[head_dim] % 64 == 0 ? 64 : 32, true);
  }

  void bind(const Call& call, Launches& launches) const override {
    launch(call, launches, {by_token(call[x]), by_head(call[w_v]), {}, by_token(call[out]), call[num_tokens]},
           call[head_dim]);
  }

  void reference(const Call& call) const override { multiply_on_host(call, x, w_v, out, true); }
};

const Registered<AbsorbKeys> kAbsorbKeys;
const Registered<AbsorbValues> kAbsorbValues;

}  // namespace
}  // namespace cukiln::attention::mla
