#include "layer.hpp"

#include <cukiln/ops/gemm.hpp>
#include <cukiln/ops/quant.hpp>

namespace engine {
namespace {

using namespace cukiln;

const moe::RouteAndExpandOptions kRouting{.router = {.num_topk = kTopk,
                                                     .num_topk_groups = kKeptGroups,
                                                     .num_groups = kGroups,
                                                     .use_shared_as_routed = true,
                                                     .num_shared_experts = 1,
                                                     .routed_scaling_factor = kRoutedScale},
                                          .alignment = 16,
                                          .zero_padding = false};

}  // namespace

void MoeLayer::enqueue(Runtime& runtime, Stream stream) const {
  const moe::FusedMaps& maps = routed_.maps;
  const auto project = [&](const Quantised& rows, const Quantised& weights, const TensorView& out) {
    gemm::fp8_grouped(runtime, stream, rows.codes, weights.codes, rows.scales, weights.scales,
                      {.group_ends = maps.expert_end}, {.enable_pdl = true}, out);
  };
  moe::route_and_expand(runtime, stream, x_, logits_, bias_, kRouting, routed_, workspace_);
  project({routed_.out, routed_.out_sf}, up_, gates_and_linear_);
  quant::swiglu_forward_and_per_token_cast(runtime, stream, gates_and_linear_,
                                           {.pos_to_expert = maps.pos_to_expert}, activated_.codes,
                                           activated_.scales);
  project(activated_, down_, expert_outputs_);
  moe::reduce_fused(runtime, stream, expert_outputs_, maps.token_topk_to_pos,
                    {.topk_weights = routed_.topk_weights}, y_);
}

MoeLayer::MoeLayer(const Model& model, std::int64_t tokens)
    : x(tokens * kHidden * size_of(DType::bf16)),
      logits(tokens * kRoutedExperts * size_of(DType::f32)),
      y(x.size()),
      x_(x.data(), DType::bf16, {tokens, kHidden}),
      logits_(logits.data(), DType::f32, {tokens, kRoutedExperts}),
      y_(x_.at(y.data())),
      bias_(keep(DeviceBuffer(model.bias)), DType::f32, {kRoutedExperts}),
      up_(upload(model.up)),
      down_(upload(model.down)) {
  const std::int64_t rows = moe::max_fused_rows(tokens * (kTopk + 1), kExperts, kRouting.alignment);
  routed_ = moe::allocate_routed_tokens(x_, logits_, kRouting, rows,
                                        [&](std::size_t bytes) { return keep(DeviceBuffer(bytes)); });
  gates_and_linear_ = allocate(DType::bf16, rows, 2 * kIntermediate);
  activated_ = {allocate(DType::e4m3, rows, kIntermediate),
                allocate(DType::f32, rows, kIntermediate / kBlock)};
  expert_outputs_ = allocate(DType::bf16, rows, kHidden);
  workspace_ = {keep(DeviceBuffer(moe::workspace_bytes(kExperts))), moe::workspace_bytes(kExperts)};
}

TensorView MoeLayer::allocate(DType dtype, std::int64_t rows, std::int64_t columns) {
  return {keep(DeviceBuffer(rows * columns * size_of(dtype))), dtype, {rows, columns}};
}

MoeLayer::Quantised MoeLayer::upload(const Projection& projection) {
  return {{keep(projection.upload_codes()), DType::e4m3, {kExperts, projection.n, projection.k}},
          {keep(DeviceBuffer(projection.scales())),
           DType::f32,
           {kExperts, projection.n / kBlock, projection.k / kBlock}}};
}

}  // namespace engine
