// One decode step of both blocks. It allocates and copies nothing, so it can be captured in a graph.
#pragma once

#include <algorithm>
#include <cukiln/ops/attention.hpp>
#include <cukiln/ops/gemm.hpp>
#include <cukiln/ops/kda.hpp>
#include <cukiln/ops/moe.hpp>
#include <cukiln/ops/norm.hpp>
#include <numeric>

#include "model.hpp"

namespace kimi {

constexpr i64 kBatch = 3, kPageSize = 16, kPagesEach = 2;

class Decoder {
 public:
  /// The input, which a step overwrites with its residual stream.
  Tensor x{{kBatch, kHidden}};
  /// The latest norm's result. After a step, that is the final norm's.
  Tensor normed{{kBatch, kHidden}};
  Tensor chosen{{kBatch, kChosen}, DType::i64};

  Decoder(cukiln::Runtime& runtime, cukiln::Stream stream, const Model& model)
      : runtime_(runtime), stream_(stream), model_(model) {
    std::vector<std::int32_t> numbers(kBatch * kPagesEach);
    std::iota(numbers.begin(), numbers.end(), 0);
    state_slots_.memory.upload(numbers.data(), state_slots_.memory.size());
    pages_.memory.upload(numbers.data(), pages_.memory.size());
    scratch_ = cukiln::DeviceBuffer(std::max(
        cukiln::attention::mla_decode_workspace_bytes(runtime, stream, absorbed_, cache_, pages_, lengths_),
        cukiln::moe::layer_workspace_bytes(runtime, stream, normed, logits_, model.router_bias, kRouting,
                                           experts())));
  }

  /// Lengths and slots are read on the GPU, so one graph serves every position.
  void move_to(std::int32_t position) {
    std::vector<std::int32_t> slots(kBatch), lengths(kBatch, position + 1);
    for (std::int32_t row = 0; row < kBatch; ++row)
      slots[row] = row * std::int32_t{kPagesEach * kPageSize} + position;
    cache_slots_.memory.upload(slots.data(), cache_slots_.memory.size());
    lengths_.memory.upload(lengths.data(), lengths_.memory.size());
  }

  void enqueue() const {
    cukiln::norm::rms_fwd(runtime_, stream_, x, model_.kda_norm, {.eps = kEps}, {.out = normed});
    delta_attention();
    add_and_normalise(model_.dense_norm);
    dense_layer();
    add_and_normalise(model_.mla_norm);
    latent_attention();
    add_and_normalise(model_.experts_norm);
    project(normed, model_.router, logits_);
    cukiln::moe::layer(runtime_, stream_, normed, logits_, model_.router_bias, kRouting, experts(), update_,
                       chosen, chosen_weights_, workspace());
    add_and_normalise(model_.final_norm);
  }

 private:
  using View = cukiln::TensorView;

  static constexpr cukiln::moe::RouterOptions kRouting{.num_topk = kChosen,
                                                       .routed_scaling_factor = kRoutedScale};

  cukiln::Workspace workspace() const { return {scratch_.data(), scratch_.size()}; }

  void project(const View& from, const View& weight, const View& to) const {
    cukiln::gemm::bf16(runtime_, stream_, from, weight, {}, to);
  }

  void add_and_normalise(const Weight& gain) const {
    cukiln::norm::rms_fwd(runtime_, stream_, update_, gain, {.eps = kEps, .residual = x},
                          {.out = normed, .residual_out = x});
  }

  void delta_attention() const {
    const Shape by_head{kBatch, 1, kHeads, kHeadSize};
    project(normed, model_.kda_in, kda_row_);
    project(kda_row_.view({kBatch, kHeadSize}, {kKdaRow, 1}, kForgetAt), model_.forget_up, forget_);
    project(kda_row_.view({kBatch, kHeadSize}, {kKdaRow, 1}, kGateAt), model_.gate_up, gate_);
    cukiln::kda::fused_decode(
        runtime_, stream_,
        {.x = kda_row_.view({kBatch, 1, 3 * kAllHeads}, {kKdaRow, kKdaRow, 1}),
         .g = forget_.view(by_head),
         .beta = kda_row_.view({kBatch, 1, kHeads}, {kKdaRow, kKdaRow, 1}, kBetaAt),
         .gate = gate_.view(by_head)},
        {.conv_weight = model_.filters,
         .A_log = model_.a_log,
         .dt_bias = model_.dt_bias,
         .norm_weight = model_.head_norm},
        {.eps = kEps}, heads_.view(by_head),
        {.conv_pool = conv_pool_, .state_pool = state_pool_, .state_indices = state_slots_});
    project(heads_, model_.kda_out, update_);
  }

  void dense_layer() const {
    const auto half = [&](i64 index) {
      return model_.dense_in.view({kDenseWidth, kHidden}, {}, index * kDenseWidth * kHidden);
    };
    cukiln::gemm::bf16(runtime_, stream_, normed, half(0), {.up = half(1)}, gated_);
    project(gated_, model_.dense_out, update_);
  }

  void latent_attention() const {
    namespace attention = cukiln::attention;
    const auto columns = [&](i64 first, i64 count) {
      return mla_row_.view({kBatch, count}, {kMlaRow, 1}, first);
    };
    const auto of_queries = [&](i64 first, i64 count) {
      return mla_row_.view({kBatch, kHeads, count}, {kMlaRow, kQuerySize, 1}, first);
    };
    const auto half = [&](i64 index) {
      return model_.latent_up.view({kHeads, kHeadSize, kLatent}, {2 * kHeadSize * kLatent, kLatent, 1},
                                   index * kHeadSize * kLatent);
    };
    const View latent = columns(kLatentAt, kLatent);
    project(normed, model_.mla_in, mla_row_);
    cukiln::norm::rms_fwd(runtime_, stream_, latent, model_.latent_norm, {.eps = kEps}, {.out = latent});
    attention::mla_append(runtime_, stream_, latent, columns(kKeyPartAt, kKeyPart), cache_, cache_slots_, 1);
    attention::mla_absorb_k(runtime_, stream_, of_queries(0, kHeadSize), of_queries(kHeadSize, kKeyPart),
                            half(0), absorbed_.view({kBatch, kHeads, kLatent + kKeyPart}));
    attention::mla_decode(runtime_, stream_, absorbed_, cache_, pages_, lengths_, 1 / std::sqrt(kQuerySize),
                          {}, {.out = attended_}, workspace());
    attention::mla_absorb_v(runtime_, stream_, attended_.view({kBatch, kHeads, kLatent}), half(1),
                            heads_.view({kBatch, kHeads, kHeadSize}), workspace());
    project(heads_, model_.mla_out, update_);
  }

  cukiln::moe::Experts experts() const {
    return {.gate_up_proj = model_.experts_in,
            .down_proj = model_.experts_out,
            .shared_gate_proj = model_.shared_in.view({kExpertWidth, kHidden}),
            .shared_up_proj = model_.shared_in.view({kExpertWidth, kHidden}, {}, kExpertWidth * kHidden),
            .shared_down_proj = model_.shared_out};
  }

  cukiln::Runtime& runtime_;
  cukiln::Stream stream_;
  const Model& model_;

  // What lasts from one step to the next
  Tensor conv_pool_{{kBatch, 3 * kAllHeads, kTaps - 1}};
  Tensor state_pool_{{kBatch, kHeads, kHeadSize, kHeadSize}, DType::f32};
  Tensor cache_{{kBatch * kPagesEach, kPageSize, kLatent + kKeyPart}};
  Tensor state_slots_{{kBatch}, DType::i32}, pages_{{kBatch, kPagesEach}, DType::i32};
  Tensor cache_slots_{{kBatch}, DType::i32}, lengths_{{kBatch}, DType::i32};

  // What a step passes from one kernel to the next
  Tensor update_{{kBatch, kHidden}}, heads_{{kBatch, kAllHeads}}, gated_{{kBatch, kDenseWidth}};
  Tensor kda_row_{{kBatch, kKdaRow}}, forget_{{kBatch, kAllHeads}}, gate_{{kBatch, kAllHeads}};
  Tensor mla_row_{{kBatch, kMlaRow}}, absorbed_{{kBatch, 1, kHeads, kLatent + kKeyPart}};
  Tensor attended_{{kBatch, 1, kHeads, kLatent}};
  Tensor logits_{{kBatch, kExperts}}, chosen_weights_{{kBatch, kChosen}, DType::f32};
  cukiln::DeviceBuffer scratch_;
};

}  // namespace kimi
