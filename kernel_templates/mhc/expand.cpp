#include "mhc/reference.hpp"
#include "mhc/streams_operation.hpp"

namespace cukiln::mhc {
namespace {

using namespace detail;
using reference::Numbers;
using reference::read;
using reference::write;

class ExpandForward final : public StreamsOperation {
 public:
  ExpandForward()
      : StreamsOperation("mhc.expand_fwd", "Copies an embedding into every stream", StreamCount::option) {}

  TensorField x = input("x", "The embedding, (num_tokens, hidden)");
  TensorField out = output("out", "The streams, (num_tokens, mhc_mult, hidden)");

  Field<std::int64_t> block_threads = thread_tunable();

  void infer(Call& call) const override {
    call.set(num_tokens, call.ranked(x, 2).shape[0]);
    call.set(hidden, call[x].shape[1]);
  }

  void layout(Layouts& layouts) const override {
    state_rows(layouts, x);
    state_streams(layouts, out);
  }

  void prepare(Plan& plan) const override {
    add_run_kernel(plan, "mhc/expand.cu", "expand_fwd", plan.values().get_or(block_threads, 512));
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, over_runs(call, launches), StreamsArgument(call[x]), call[out].data, call[num_tokens]);
  }

  void reference(const Call& call) const override {
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      const Numbers row = read(call[x], t);
      Numbers copies;
      for (int m = 0; m < call[streams]; ++m) copies.insert(copies.end(), row.begin(), row.end());
      write(copies, call[out], t);
    }
  }

  std::vector<std::string> examples() const override { return usual_examples(); }
};

class ExpandBackward final : public StreamsOperation {
 public:
  ExpandBackward() : StreamsOperation("mhc.expand_bwd", "Sums the streams' gradients") {}

  TensorField grad_out = input("grad_out", "(num_tokens, mhc_mult, hidden)");
  TensorField grad_x = output("grad_x", "(num_tokens, hidden)");

  Field<std::int64_t> block_threads = thread_tunable();

  void infer(Call& call) const override { infer_sizes(call, grad_out); }

  void layout(Layouts& layouts) const override {
    state_streams(layouts, grad_out);
    state_rows(layouts, grad_x);
  }

  void prepare(Plan& plan) const override {
    add_run_kernel(plan, "mhc/expand.cu", "expand_bwd", plan.values().get_or(block_threads, 256));
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, over_runs(call, launches), StreamsArgument(call[grad_out]), call[grad_x].data,
                 call[num_tokens]);
  }

  void reference(const Call& call) const override {
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      write(reference::collapse(read(call[grad_out], t), Numbers(call[streams], 1)), call[grad_x], t);
    }
  }

  std::vector<std::string> examples() const override { return usual_examples(); }
};

const Registration kExpandForward = registration<ExpandForward>();
const Registration kExpandBackward = registration<ExpandBackward>();

}  // namespace

void expand_fwd(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& out) {
  const auto& op = described<ExpandForward>();
  Call call = call_with(op, {x, out});
  call.set(op.streams, call.ranked(op.out, 3).shape[1]);
  run(runtime, stream, call);
}

void expand_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out, const TensorView& grad_x) {
  run_with(runtime, stream, described<ExpandBackward>(), {grad_out, grad_x});
}

}  // namespace cukiln::mhc
