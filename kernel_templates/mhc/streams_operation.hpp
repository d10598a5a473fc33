// What the operations on a token's residual streams share: those of mHC, and the engram gate.
#pragma once

#include <algorithm>
#include <cmath>
#include <cukiln/detail/dispatch.hpp>
#include <functional>

namespace cukiln::detail {

/// The host's side of `Streams` in device/streams.cuh.
struct StreamsArgument {
  explicit StreamsArgument(const TensorView& view)
      : data(view.data), token_stride(view.strides[0]), stream_stride(view.rank == 3 ? view.strides[1] : 0) {}

  const void* data;
  std::int64_t token_stride;
  std::int64_t stream_stride;
};

/// The host's side of `MixParameters` in mhc/split_mixes.cuh.
struct MixParametersArgument {
  MixParametersArgument(const TensorView& factors, const TensorView& offsets, double eps, double multiplier)
      : scale(factors.data),
        base(offsets.data),
        pre_eps(static_cast<float>(eps)),
        post_mult(static_cast<float>(multiplier)) {}

  const void* scale;
  const void* base;
  float pre_eps;
  float post_mult;
};

inline constexpr std::int64_t kStreamRun = 8;
inline constexpr std::int64_t kLargestHidden = 1 << 20;

/// One step of bf16, and room for the cancellation of terms near 1.
inline constexpr host::Tolerance kRoundedToBf16{.relative = 0x1p-7, .absolute = 2e-5};

inline double sigmoid_of(double logit) { return 1 / (1 + std::exp(-logit)); }

/// A call with these tensors, in the order in which the operation declares them.
inline Call call_with(const Operation& operation,
                      std::initializer_list<std::reference_wrapper<const TensorView>> tensors,
                      Workspace workspace = {}) {
  Call call(operation);
  call.workspace = workspace;
  int index = 0;
  for (const TensorView& view : tensors) call.set_list(index++, {&view, view ? 1 : 0});
  return call;
}

inline void run_with(Runtime& runtime, Stream stream, const Operation& operation,
                     std::initializer_list<std::reference_wrapper<const TensorView>> tensors) {
  Call call = call_with(operation, tensors);
  run(runtime, stream, call);
}

/// An operation on a few values for each token and stream.
class TokenOperation : public Operation {
 public:
  Field<std::int64_t> num_tokens = count("num_tokens", "Tokens").at_most(1 << 28).usual(4096);
  Field<std::int64_t> streams;

 protected:
  /// The engram gate names its count otherwise, and takes any.
  enum class StreamCount { inferred, option, engram };

  TokenOperation(const char* name, const char* summary, StreamCount kind = StreamCount::inferred)
      : Operation(name, summary), streams(declare_streams(kind).usual(4)) {}

  Field<double> pre_eps_option() {
    return option<double>("pre_eps", "Added to the read weights").defaults_to(1e-6);
  }
  Field<double> post_mult_option() {
    return option<double>("post_mult_value", "The largest write weight").defaults_to(1);
  }
  Field<std::int64_t> repeat_option(const char* name) {
    return option<std::int64_t>(name, "Sinkhorn's column steps")
        .per_call()
        .at_least(1)
        .at_most(10'000)
        .defaults_to(10);
  }

  /// (tokens, streams) of f32.
  TensorLayout& state_weights(Layouts& layouts, const TensorField& field) const {
    return layouts.set(field, DType::f32, {layouts.extent(num_tokens), layouts[streams]})
        .aligned(layouts[streams] == 2 ? 8 : 16);
  }
  /// (tokens, streams, streams) of f32.
  TensorLayout& state_matrices(Layouts& layouts, const TensorField& field) const {
    return layouts.set(field, DType::f32, {layouts.extent(num_tokens), layouts[streams], layouts[streams]})
        .aligned(16);
  }

 private:
  Field<std::int64_t> declare_streams(StreamCount kind) {
    constexpr const char* kDoc = "Residual streams";
    if (kind == StreamCount::engram) return size("hc_mult", kDoc).at_most(64);
    return (kind == StreamCount::option ? option<std::int64_t>("mhc_mult", kDoc) : size("mhc_mult", kDoc))
        .one_of({2, 4, 8});
  }
};

/// An operation on the streams themselves. Its inputs may have any row strides, zero too, on 16 bytes.
class StreamsOperation : public TokenOperation {
 public:
  Field<std::int64_t> hidden =
      size("hidden", "Columns of a stream").multiple_of(kStreamRun).at_most(kLargestHidden).usual(4096);

 protected:
  using TokenOperation::TokenOperation;

  void infer_sizes(Call& call, const TensorField& all_streams) const {
    const TensorView& view = call.ranked(all_streams, 3);
    call.set(num_tokens, view.shape[0]);
    call.set(streams, view.shape[1]);
    call.set(hidden, view.shape[2]);
  }

  /// (tokens, streams, hidden) of bf16.
  TensorLayout& state_streams(Layouts& layouts, const TensorField& field) const {
    return with_strides(field, layouts.set(field, DType::bf16,
                                           {layouts.extent(num_tokens), layouts[streams], layouts[hidden]}));
  }
  /// (tokens, hidden) of bf16.
  TensorLayout& state_rows(Layouts& layouts, const TensorField& field) const {
    return with_strides(field,
                        layouts.set(field, DType::bf16, {layouts.extent(num_tokens), layouts[hidden]}));
  }

  Field<std::int64_t> thread_tunable() {
    return tunable("block_threads", "The most threads in a block", {64, 128, 256, 512});
  }

  /// Lists, as variant 0, a kernel that has a thread for each run of columns of each token.
  template <class... Args>
  void add_run_kernel(Plan& plan, const char* path, const char* kernel, std::int64_t threads,
                      const Args&... args) const {
    plan.keep(threads);
    plan.add(0, path, kernel, plan[streams], plan[hidden], threads, args...);
  }
  LaunchConfig over_runs(const Call& call, const Launches& launches) const {
    return over_runs(call, launches.plan().kept<std::int64_t>());
  }
  LaunchConfig over_runs(const Call& call, std::int64_t threads) const {
    return {.grid = ceil_div(call[num_tokens] * (call[hidden] / kStreamRun), threads), .block = threads};
  }

  /// The whole warps, up to `most` threads, that leave the fewest idle in passes over `runs`.
  static std::int64_t threads_for(std::int64_t runs, std::int64_t most) {
    return round_up(ceil_div(runs, ceil_div(runs, most)), 32);
  }

  static std::vector<std::string> usual_examples(const std::string& with_first = "") {
    return {"num_tokens=37 hidden=2568" + with_first, "num_tokens=70 mhc_mult=2 hidden=8",
            "num_tokens=5 mhc_mult=8 hidden=520"};
  }

 private:
  static TensorLayout& with_strides(const TensorField& field, TensorLayout& layout) {
    if (field.info().role == TensorRole::input && !field.info().is_list) layout.any_row_stride();
    return layout.aligned(16);
  }
};

}  // namespace cukiln::detail
