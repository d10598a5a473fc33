#include "mhc/mixes.hpp"

namespace cukiln::mhc {
namespace {

struct ExpandForward final : Operation {
  Tokens tokens = stream_tokens(*this, true);
  Tensor x = tokens.rows_in("x", "The embedding");
  Tensor out = tokens.streams_out("out", "The streams").shows(tokens.streams);
  Size block_threads = thread_tunable(*this).defaults_to(512);

  ExpandForward() : Operation("mhc.expand_fwd", "Copies an embedding into every stream") {
    examples(usual_examples());
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "expand_fwd", plan[tokens.streams], tokens.hidden(plan), plan[block_threads]);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, tokens.over_runs(call, launches.plan()[block_threads]), streams_of(call[x]),
                 call.data(out), call[tokens.count]);
  }

  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      const Numbers row = read(call[x], t);
      Numbers copies;
      for (int m = 0; m < call[tokens.streams]; ++m) copies.insert(copies.end(), row.begin(), row.end());
      write(copies, call[out], t);
    }
  }
};

struct ExpandBackward final : Operation {
  Tokens tokens = stream_tokens(*this);
  Tensor grad_out = tokens.streams_in("grad_out", "The gradient of the streams");
  Tensor grad_x = tokens.rows_out("grad_x", "The gradient of the embedding");
  Size block_threads = thread_tunable(*this).defaults_to(256);

  ExpandBackward() : Operation("mhc.expand_bwd", "Sums the streams' gradients") {
    examples(usual_examples());
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "expand_bwd", plan[tokens.streams], tokens.hidden(plan), plan[block_threads]);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, tokens.over_runs(call, launches.plan()[block_threads]), streams_of(call[grad_out]),
                 call.data(grad_x), call[tokens.count]);
  }

  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      write(reference::collapse(read(call[grad_out], t), Numbers(call[tokens.streams], 1)), call[grad_x], t);
    }
  }
};

const Registered<ExpandForward> kExpandForward;
const Registered<ExpandBackward> kExpandBackward;

}  // namespace
}  // namespace cukiln::mhc
