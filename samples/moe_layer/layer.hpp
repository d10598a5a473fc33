// The layer on the GPU.
#pragma once

#include <cukiln/ops/moe.hpp>

#include "model.hpp"

namespace engine {

class MoeLayer {
 public:
  /// Uploads the weights, and allocates all that a step of `tokens` needs.
  MoeLayer(const Model& model, std::int64_t tokens);

  /// From `x` and `logits` to `y`. It neither allocates nor waits, so it can be captured.
  void enqueue(cukiln::Runtime& runtime, cukiln::Stream stream) const;

  /// Bf16 (tokens, hidden), f32 (tokens, routed experts) and bf16 (tokens, hidden).
  cukiln::DeviceBuffer x, logits, y;

 private:
  struct Quantised {
    cukiln::TensorView codes, scales;
  };

  void* keep(cukiln::DeviceBuffer buffer) { return memory_.emplace_back(std::move(buffer)).data(); }
  cukiln::TensorView allocate(cukiln::DType dtype, std::int64_t rows, std::int64_t columns);
  Quantised upload(const Projection& projection);

  std::vector<cukiln::DeviceBuffer> memory_;
  cukiln::TensorView x_, logits_, y_, bias_;
  Quantised up_, down_;
  cukiln::moe::RoutedTokens routed_;
  cukiln::TensorView gates_and_linear_, expert_outputs_;
  Quantised activated_;
  cukiln::Workspace workspace_;
};

}  // namespace engine
