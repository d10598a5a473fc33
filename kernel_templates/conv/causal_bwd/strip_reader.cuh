// Brings a warp the inputs and incoming gradients of its strip, a step of a few tokens at a time. Tokens past
// the strip's `count` read as zeros.
#pragma once

#include <cukiln/device/async_copy.cuh>

#include "conv/run.cuh"

namespace cukiln::conv {

template <class R, int kTokens>
struct Step {
  typename R::Word inputs[kTokens], incoming[kTokens];
};

/// Through a ring in shared memory, so that many steps are on their way at no cost in registers.
template <class R, int kStages>
class StripReader {
 public:
  using T = typename R::T;
  static constexpr int kStep = kStepTokens;
  struct Memory {
    alignas(16) typename R::Word rows[kStages][2][kStep][kWarpSize];
  };

  CUKILN_DEVICE StripReader(const Convolution& conv, const Tokens& grad_out, const R& run, int row, int first,
                            int count, Memory& memory)
      : memory_(memory), strides_{conv.x.token_stride, grad_out.token_stride} {
    const int token = lane_index() / kRowPieces;
    const int channel = __shfl_sync(kFullWarp, run.channel, 0) + lane_index() % kRowPieces * (16 / sizeof(T));
    sources_[0] = run.address(conv.x, row, first + token) + (channel - run.channel);
    sources_[1] = run.address(grad_out, row, first + token) + (channel - run.channel);
    tokens_left_ = channel < conv.channels ? count - token : 0;
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) request(stage);
  }

  CUKILN_DEVICE Step<R, kStep> next() {
    wait_async_copies<kStages - 1>();
    __syncwarp();
    Step<R, kStep> step;
#pragma unroll
    for (int i = 0; i < kStep; ++i) {
      step.inputs[i] = memory_.rows[stage_][0][i][lane_index()];
      step.incoming[i] = memory_.rows[stage_][1][i][lane_index()];
    }
    __syncwarp();
    request(stage_);
    stage_ = stage_ + 1 == kStages ? 0 : stage_ + 1;
    return step;
  }

 private:
  /// A lane copies 16 bytes, so a warp may copy several tokens at once.
  static constexpr int kRowPieces = sizeof(typename R::Stored) * kWarpSize / 16,
                       kRowsAtOnce = kWarpSize / kRowPieces;

  CUKILN_DEVICE void request(int stage) {
#pragma unroll
    for (int i = 0; i < kStep; i += kRowsAtOnce) {
#pragma unroll
      for (int tensor = 0; tensor < 2; ++tensor) {
        const u32 destination = shared_address(memory_.rows[stage][tensor][i]) + 16 * lane_index();
        copy_async_16(destination, sources_[tensor], i < tokens_left_);
        sources_[tensor] += kRowsAtOnce * strides_[tensor];
      }
    }
    commit_async_copies();
    tokens_left_ -= kStep;
  }

  Memory& memory_;
  const T* sources_[2];
  i64 strides_[2];
  int tokens_left_;
  int stage_ = 0;
};

/// Straight to registers, for a run of one channel with any strides.
template <class R>
class StripReader<R, 0> {
 public:
  using T = typename R::T;
  static constexpr int kStep = 16;
  struct Memory {};

  CUKILN_DEVICE StripReader(const Convolution& conv, const Tokens& grad_out, const R& run, int row, int first,
                            int count, Memory&)
      : sources_{run.address(conv.x, row, first), run.address(grad_out, row, first)},
        strides_{conv.x.token_stride, grad_out.token_stride},
        tokens_left_(count) {}

  CUKILN_DEVICE Step<R, kStep> next() {
    Step<R, kStep> step;
#pragma unroll
    for (int i = 0; i < kStep; ++i, sources_[0] += strides_[0], sources_[1] += strides_[1]) {
      step.inputs[i] = R::read_if(i < tokens_left_, sources_[0]);
      step.incoming[i] = R::read_if(i < tokens_left_, sources_[1]);
    }
    tokens_left_ -= kStep;
    return step;
  }

 private:
  const T* sources_[2];
  i64 strides_[2];
  int tokens_left_;
};

}  // namespace cukiln::conv
