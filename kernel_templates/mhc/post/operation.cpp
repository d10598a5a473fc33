#include "mhc/mixes.hpp"

namespace cukiln::mhc {
namespace {

struct PostInputs {
  explicit PostInputs(const Tokens& sizes) : tokens(sizes) {}

  const Tokens& tokens;
  Tensor x = tokens.rows_in("x", "The sublayer's output");
  Tensor residual = tokens.streams_in("residual", "The streams");
  Tensor post_mix = tokens.weights_in("post_mix", "The weight of x in each stream");
  Tensor comb_mix =
      tokens.matrices_in("comb_mix", "The weight of each stream in each, by source and then destination");
};

struct PostForward final : Operation {
  Tokens tokens = stream_tokens(*this);
  PostInputs in{tokens};
  Tensor out = tokens.streams_out("out", "The new streams").may_be(in.residual);
  Size block_threads = thread_tunable(*this).defaults_to(128);

  PostForward() : Operation("mhc.post_fwd", "Mixes the streams, and adds a sublayer's output to each") {
    cpp("(x, residual, Mixes mixes{post: post_mix, comb: comb_mix}, out)");
    examples(usual_examples());
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "post_fwd", plan[tokens.streams], tokens.hidden(plan), plan[block_threads]);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, tokens.over_runs(call, launches.plan()[block_threads]), streams_of(call[in.x]),
                 streams_of(call[in.residual]), call.data(in.post_mix), call.data(in.comb_mix),
                 call.data(out), call[tokens.count]);
  }

  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      write(reference::post(read(call[in.x], t), read(call[in.residual], t), read(call[in.post_mix], t),
                            read(call[in.comb_mix], t)),
            call[out], t);
    }
  }
};

struct PostBackward final : Operation {
  Tokens tokens = stream_tokens(*this);
  PostInputs in{tokens};
  Tensor grad_out = tokens.streams_in("grad_out", "The gradient of the new streams");
  Tensor grad_x = tokens.rows_out("grad_x", "The gradient of x").within(kRoundedToBf16);
  Tensor grad_residual =
      tokens.streams_out("grad_residual", "The gradient of residual").may_be(grad_out).within(kRoundedToBf16);
  Tensor grad_post_mix = tokens.weights_out("grad_post_mix", "The gradient of post_mix");
  Tensor grad_comb_mix = tokens.matrices_out("grad_comb_mix", "The gradient of comb_mix");
  Size block_threads = thread_tunable(*this).defaults_to(256);

  PostBackward() : Operation("mhc.post_bwd", "The gradients of post_fwd") {
    within({.rms = 2e-6});
    cpp("(grad_out, x, residual, Mixes mixes{post: post_mix, comb: comb_mix}, grad_x, grad_residual, Mixes "
        "grad_mixes{post: grad_post_mix, comb: grad_comb_mix})");
    examples(usual_examples());
  }

  void prepare(Plan& plan) const override {
    const i64 most = std::min(plan[block_threads], i64{256});
    const i64 threads = threads_for(tokens.hidden(plan) / kStreamRun, most);
    plan.keep(threads);
    plan.add(0, "post_bwd", plan[tokens.streams], tokens.hidden(plan), threads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = call[tokens.count], .block = launches.kept<i64>()}, streams_of(call[grad_out]),
                 streams_of(call[in.x]), streams_of(call[in.residual]), call.data(in.post_mix),
                 call.data(in.comb_mix), call.data(grad_x), call.data(grad_residual),
                 call.data(grad_post_mix), call.data(grad_comb_mix));
  }

  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      const Numbers grad = read(call[grad_out], t), output = read(call[in.x], t),
                    old = read(call[in.residual], t);
      const Numbers post = read(call[in.post_mix], t), comb = read(call[in.comb_mix], t);
      const std::size_t count = post.size(), columns = output.size();
      Numbers dx(columns), dold(old.size()), dpost(count), dcomb(comb.size());
      for (std::size_t i = 0; i < grad.size(); ++i) {
        const std::size_t to = i / columns, h = i % columns;
        dx[h] += post[to] * grad[i];
        dpost[to] += output[h] * grad[i];
        for (std::size_t from = 0; from < count; ++from) {
          dold[from * columns + h] += comb[from * count + to] * grad[i];
          dcomb[from * count + to] += old[from * columns + h] * grad[i];
        }
      }
      write(dx, call[grad_x], t);
      write(dold, call[grad_residual], t);
      write(dpost, call[grad_post_mix], t);
      write(dcomb, call[grad_comb_mix], t);
    }
  }
};

const Registered<PostForward> kPostForward;
const Registered<PostBackward> kPostBackward;

}  // namespace
}  // namespace cukiln::mhc
