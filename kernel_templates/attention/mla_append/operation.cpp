#include <numeric>

#include "attention/latent.cuh"
#include "common/describing.hpp"

namespace cukiln::attention::mla {
namespace {

struct Append final : Operation {
  Size num_tokens = count("num_tokens", "New tokens").at_most(INT32_MAX).usual(128);
  Size page_size = size("page_size", "Tokens in a page").at_most(1 << 20).usual(64);
  Size num_pages = count("num_pages", "Pages in the cache").derived(num_tokens / page_size + 2);
  Type dtype = dtypes("dtype", "Of the new tokens", {DType::bf16, DType::f16}).defaults_to(DType::bf16);
  Type kv_dtype = dtypes("kv_dtype", "Of the cache: that of the new tokens, or e4m3",
                         {DType::bf16, DType::f16, DType::e4m3});
  Type slot_dtype = dtypes("slot_dtype", "Of slot_mapping", {DType::i64, DType::i32}).defaults_to(DType::i64);
  Real kv_scale = real("kv_scale", "Divides what goes into an e4m3 cache").defaults_to(1);

  Tensor kv_c =
      input("kv_c", "Normalised latents", dtype, {num_tokens, kLatent}).any_row_stride().aligned(16);
  Tensor k_pe = input("k_pe", "Key parts, rotated if the model does so", dtype, {num_tokens, kKeyPart})
                    .any_row_stride()
                    .aligned(16)
                    .optional()
                    .usually_given();
  Tensor kv_cache = inout("kv_cache", "Pages of latents, each followed by its key part", kv_dtype,
                          {num_pages, page_size, choose(k_pe.given(), kLatent + kKeyPart, kLatent)})
                        .any_row_stride()
                        .aligned(16);
  Tensor slot_mapping =
      input("slot_mapping", "For each token, page * page_size + its place in the page; negative to skip it",
            slot_dtype, {num_tokens});

  Append()
      : Operation("attention.mla_append",
                  "Writes new tokens to the paged cache of multi-head latent attention") {
    couple_rows();
    cpp("(kv_c, k_pe, kv_cache, slot_mapping, kv_scale)");
    python("(kv_c, k_pe, kv_cache, slot_mapping, *)");
    examples({"num_tokens=21 page_size=16 kv_dtype=e4m3 kv_scale=0.003",
              "num_tokens=5 page_size=3 dtype=f16 kv_dtype=f16 slot_dtype=i32 has_k_pe=false"});
  }

  i64 channels(const Values& values) const { return kLatent + (values[k_pe.given()] ? kKeyPart : 0); }

  void infer(Call& call) const override {
    const float scale = call.narrow(kv_scale);
    require(std::isfinite(scale) && scale > 0, "kv_scale is ", call[kv_scale],
            "; expected a finite number above 0");
    require(scale == 1 || call[kv_cache].dtype == DType::e4m3, "kv_scale is ", call[kv_scale],
            "; expected 1, since the cache is not e4m3");
  }

  void prepare(Plan& plan) const override {
    require(plan[kv_dtype] == plan[dtype] || plan[kv_dtype] == DType::e4m3, "kv_dtype is ", plan[kv_dtype],
            "; expected e4m3 or that of kv_c, ", plan[dtype]);
    plan.add(0, "mla_append", plan[dtype], plan[kv_dtype], plan[slot_dtype], channels(plan));
  }

  void bind(const Call& call, Launches& launches) const override {
    constexpr i64 kThreads = 256;
    launches.add(0, {.grid = ceil_div(call[num_tokens] * channels(call) / 8, kThreads), .block = kThreads},
                 call.data(kv_c), call[kv_c].strides[0], call.data(k_pe), call[k_pe].strides[0],
                 call.data(slot_mapping), call[num_tokens], call.data(kv_cache), call[kv_cache].strides[0],
                 call[kv_cache].strides[1], call[num_pages], call.narrow(page_size), call.narrow(kv_scale),
                 launches.faults());
  }

  /// Distinct slots, and one in eight is padding.
  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    std::vector<i64> deck(call[num_pages] * call[page_size]);
    std::iota(deck.begin(), deck.end(), 0);
    for (i64 token = 0; token < call[num_tokens]; ++token) {
      const bool is_padding = token >= std::ssize(deck) || token % 8 == 7;
      if (!is_padding) std::swap(deck[token], deck[random.integer(token, std::ssize(deck))]);
      call.elements(slot_mapping).set(is_padding ? -1 : static_cast<double>(deck[token]), token);
    }
  }

  void reference(const Call& call) const override {
    const host::Elements slots = call.elements(slot_mapping), cache = call.elements(kv_cache);
    for (i64 token = 0; token < call[num_tokens]; ++token) {
      const i64 slot =
          call[slot_dtype] == DType::i64 ? slots.raw<i64>(token) : slots.raw<std::int32_t>(token);
      if (slot < 0 || slot / call[page_size] >= call[num_pages]) continue;
      for (i64 i = 0; i < channels(call); ++i) {
        const float value =
            i < kLatent ? call.elements(kv_c).get(token, i) : call.elements(k_pe).get(token, i - kLatent);
        cache.set(value / call.narrow(kv_scale), slot / call[page_size], slot % call[page_size], i);
      }
    }
  }

  Cost cost(const Call& call) const override {
    return {.bytes = static_cast<double>(call[num_tokens] * channels(call) * (2 + size_of(call[kv_dtype])))};
  }
};

const Registered<Append> kAppend;

}  // namespace
}  // namespace cukiln::attention::mla
