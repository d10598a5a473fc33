#include <numeric>
#include "common/describing.hpp"
#include "rope/apply_rotary/arguments.cuh"

namespace cukiln::rope {
namespace {

struct ApplyRotary final : Operation {
  static constexpr i64 kThreads = 256;

  Size num_tokens = count("num_tokens", "Tokens in a sequence").at_most(i64{1} << 31).usual(2048);
  Size batch = count("batch", "Sequences, if query has four sizes").at_most(65535).defaults_to(1);
  Flag batched = inferred<bool>("batched", "Whether it has").defaults_to(false);
  Size query_heads = size("query_heads", "Heads of query").at_most(4096).usual(64);
  Size key_heads = size("key_heads", "Heads of key; 0 without it").between(0, 4096).defaults_to(0);
  Size head_size = size("head_size", "Rotated values in a head").multiple_of(2).at_most(4096).usual(128);
  Type dtype = dtypes("dtype", "The dtype of query and key", {DType::bf16, DType::f16, DType::f32});
  Type position_dtype =
      dtypes("position_dtype", "The dtype of positions", {DType::i32, DType::i64}).defaults_to(DType::i32);
  Size table_rows = count("table_rows", "Rows of cos_sin_cache").usual(65536);
  Flag interleaved = flag("interleaved", "Pair neighbours, and not the two halves");
  Flag conjugate = flag("conjugate", "Rotate backwards, as a gradient does").per_call();
  Size offset = integer("seqlen_offset", "Added to each position").per_call().defaults_to(0);
  Size own_heads = tunable("thread_heads", "Heads for a thread", {1, 2, 4});

  Tensor query =
      heads(inout("query", "Rotated in place", dtype, {num_tokens, query_heads, head_size}), query_heads);
  Tensor table =
      input("cos_sin_cache", "Each position's cosines, then its sines", DType::f32, {table_rows, head_size})
          .any_row_stride()
          .uniform(-1, 1);
  Tensor key =
      heads(inout("key", "Likewise", dtype, {num_tokens, key_heads, head_size}), key_heads).when(!!key_heads);
  Tensor positions =
      input("positions", "In place of each token's index; one before the table leaves its token alone",
            position_dtype, {num_tokens})
          .any_strides()
          .or_when(batched, position_dtype, {batch, num_tokens})
          .any_strides()
          .optional()
          .usually_given()
          .integers(-1, table_rows - offset);

  ApplyRotary() : Operation("rope.apply_rotary", "Rotary position embedding, in place") {
    python("(query, cos_sin_cache, key, positions, interleaved, conjugate, seqlen_offset)");
    examples({"num_tokens=33 query_heads=7 key_heads=2 table_rows=200",
              "num_tokens=9 batched=true batch=3 query_heads=1 head_size=6 dtype=f32 interleaved=true "
              "conjugate=true position_dtype=i64 table_rows=50",
              "num_tokens=20 batched=true batch=2 query_heads=3 head_size=64 dtype=f16 interleaved=true "
              "has_positions=false seqlen_offset=5 table_rows=2500"});
  }

  Tensor heads(const Tensor& tensor, const Size& count) const {
    return tensor.any_row_stride()
        .or_when(batched, dtype, {batch, num_tokens, count, head_size})
        .any_row_stride();
  }

  void infer(Call& call) const override {
    call.set(batched, call[query].rank == 4);
    const int axis = call[batched] ? 1 : 0;
    const TensorView& given = call.ranked(query, 3 + axis);
    call.set(batch, call[batched] ? given.shape[0] : 1);
    call.set(num_tokens, given.shape[axis]), call.set(query_heads, given.shape[axis + 1]),
        call.set(dtype, given.dtype);
    call.set(key_heads, call.has(key) ? call.ranked(key, 3 + axis).shape[axis + 1] : 0);
    if (call.has(positions)) call.set(position_dtype, call[positions].dtype);
    require(
        call.has(positions) || call[num_tokens] <= call[table_rows] - call[offset] || call[num_tokens] == 0,
        "cos_sin_cache has ", call[table_rows], " rows; expected seqlen_offset and the ", call[num_tokens],
        " tokens");
  }

  void prepare(Plan& plan) const override {
    const i64 all = plan[query_heads] + plan[key_heads],
              run = std::gcd(plan[head_size] / 2, (plan[interleaved] ? 8 : 16) / size_of(plan[dtype]));
    const i64 own = plan.get_or(own_heads, all >= 8 && plan[interleaved] ? 4 : all >= 4 ? 2 : 1);
    plan.keep(ceil_div(all, own) * (plan[head_size] / 2 / run));
    for (const bool is_aligned : {false, true}) {
      plan.add(static_cast<int>(is_aligned), "apply_rotary", plan[dtype], plan[position_dtype],
               plan[query_heads], plan[key_heads], plan[head_size], plan[interleaved], run, own, is_aligned,
               kThreads);
    }
  }

  static Heads heads_of(const TensorView& view) {
    return view.rank == 4 ? Heads{view.data, view.strides[0], view.strides[1], view.strides[2]}
                          : Heads{view.data, 0, view.strides[0], view.strides[1]};
  }

  void bind(const Call& call, Launches& launches) const override {
    const bool is_aligned =
        std::min({alignment_of(call[query]), alignment_of(call[key]), alignment_of(call[table])}) >= 16;
    const i64* strides = call[positions].strides;
    launches.add(
        static_cast<int>(is_aligned),
        {.grid = {ceil_div(call[num_tokens] * launches.kept<i64>(), kThreads), call[batch]},
         .block = kThreads},
        RotaryArguments{heads_of(call[query]), heads_of(call[key]), call.data(table), call[table].strides[0],
                        call[table_rows], call.data(positions), call[batched] ? strides[0] : 0,
                        strides[call[batched] ? 1 : 0], call[num_tokens], call[offset],
                        call[conjugate] ? -1.0F : 1.0F, launches.faults()});
  }

  void reference(const Call& call) const override {
    for (i64 at = 0; at < call[batch] * call[num_tokens]; ++at) {
      const i64 sequence = at / call[num_tokens], token = at % call[num_tokens];
      const host::Elements given(call[positions]);
      const auto position = static_cast<i64>(!given          ? static_cast<float>(token)
                                             : call[batched] ? given.get(sequence, token)
                                                             : given.get(token));
      if (position + call[offset] < 0 || position + call[offset] >= call[table_rows]) continue;
      for (const Tensor& tensor : {query, key}) {
        const Heads all = heads_of(call[tensor]);
        for (i64 head = 0; call.has(tensor) && head < call[tensor].shape[call[tensor].rank - 2]; ++head) {
          void* start = static_cast<char*>(all.data) +
                        (sequence * all.batch_stride + token * all.token_stride + head * all.head_stride) *
                            size_of(call[dtype]);
          rotate(call, host::Elements({start, call[dtype], {call[head_size]}}), position + call[offset]);
        }
      }
    }
  }

  void rotate(const Call& call, const host::Elements& head, i64 row) const {
    const i64 half = call[head_size] / 2;
    for (i64 pair = 0; pair < half; ++pair) {
      const i64 first = call[interleaved] ? 2 * pair : pair, second = first + (call[interleaved] ? 1 : half);
      const float cosine = call.elements(table).get(row, pair),
                  sine = call.elements(table).get(row, half + pair) * (call[conjugate] ? -1.0F : 1.0F);
      const float a = head.get(first), b = head.get(second);
      head.set(std::fma(a, cosine, -(b * sine)), first);
      head.set(std::fma(a, sine, b * cosine), second);
    }
  }

  /// Only the table's rows that are used count.
  Cost cost(const Call& call) const override {
    return {static_cast<double>(2 * (call[query].numel() + call[key].numel()) * size_of(call[dtype]) +
                                4 * call[batch] * call[num_tokens] * call[head_size])};
  }
};

const Registered<ApplyRotary> kApplyRotary;

}  // namespace
}  // namespace cukiln::rope
