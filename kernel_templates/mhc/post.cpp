#include "mhc/reference.hpp"
#include "mhc/streams_operation.hpp"

namespace cukiln::mhc {
namespace {

using namespace detail;
using reference::Numbers;
using reference::read;
using reference::write;

class PostOperation : public StreamsOperation {
 public:
  TensorField x = input("x", "The sublayer's output, (num_tokens, hidden)");
  TensorField residual = input("residual", "The streams, (num_tokens, mhc_mult, hidden)");
  TensorField post_mix = input("post_mix", "The weight of x in each stream, (num_tokens, mhc_mult)");
  TensorField comb_mix =
      input("comb_mix", "The weight of each stream in each, by source and then destination");

  Field<std::int64_t> block_threads = thread_tunable();

  void infer(Call& call) const override { infer_sizes(call, residual); }
  std::vector<std::string> examples() const override { return usual_examples(); }

 protected:
  using StreamsOperation::StreamsOperation;

  void state_inputs(Layouts& layouts) const {
    state_rows(layouts, x);
    state_streams(layouts, residual);
    state_weights(layouts, post_mix);
    state_matrices(layouts, comb_mix);
  }
};

class PostForward final : public PostOperation {
 public:
  PostForward() : PostOperation("mhc.post_fwd", "Mixes the streams, and adds a sublayer's output to each") {}

  TensorField out = output("out", "The new streams").may_be(residual);

  void layout(Layouts& layouts) const override {
    state_inputs(layouts);
    state_streams(layouts, out);
  }

  void prepare(Plan& plan) const override {
    add_run_kernel(plan, "mhc/post.cu", "post_fwd", plan.values().get_or(block_threads, 128));
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, over_runs(call, launches), StreamsArgument(call[x]), StreamsArgument(call[residual]),
                 call[post_mix].data, call[comb_mix].data, call[out].data, call[num_tokens]);
  }

  void reference(const Call& call) const override {
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      write(reference::post(read(call[x], t), read(call[residual], t), read(call[post_mix], t),
                            read(call[comb_mix], t)),
            call[out], t);
    }
  }
};

class PostBackward final : public PostOperation {
 public:
  PostBackward() : PostOperation("mhc.post_bwd", "The gradients of post_fwd") {}

  TensorField grad_out = input("grad_out", "The gradient of the new streams");
  TensorField grad_x = output("grad_x", "The gradient of x");
  TensorField grad_residual = output("grad_residual", "The gradient of residual").may_be(grad_out);
  TensorField grad_post_mix = output("grad_post_mix", "The gradient of post_mix");
  TensorField grad_comb_mix = output("grad_comb_mix", "The gradient of comb_mix");

  void layout(Layouts& layouts) const override {
    state_inputs(layouts);
    for (const TensorField& field : {grad_out, grad_residual}) state_streams(layouts, field);
    state_rows(layouts, grad_x);
    state_weights(layouts, grad_post_mix);
    state_matrices(layouts, grad_comb_mix);
  }

  void prepare(Plan& plan) const override {
    const std::int64_t most = std::min(plan.values().get_or(block_threads, 256), std::int64_t{256});
    const std::int64_t threads = threads_for(plan[hidden] / kStreamRun, most);
    plan.keep(threads);
    plan.add(0, "mhc/post.cu", "post_bwd", plan[streams], plan[hidden], threads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = call[num_tokens], .block = launches.plan().kept<std::int64_t>()},
                 StreamsArgument(call[grad_out]), StreamsArgument(call[x]), StreamsArgument(call[residual]),
                 call[post_mix].data, call[comb_mix].data, call[grad_x].data, call[grad_residual].data,
                 call[grad_post_mix].data, call[grad_comb_mix].data);
  }

  void reference(const Call& call) const override {
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      const Numbers grad = read(call[grad_out], t), output = read(call[x], t), old = read(call[residual], t);
      const Numbers post = read(call[post_mix], t), comb = read(call[comb_mix], t);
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

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& tensor) const override {
    return tensor.index < grad_post_mix.index() ? kRoundedToBf16 : host::Tolerance{.rms = 2e-6};
  }
};

const Registration kPostForward = registration<PostForward>();
const Registration kPostBackward = registration<PostBackward>();

}  // namespace

void post_fwd(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& residual,
              const Mixes& mixes, const TensorView& out) {
  run_with(runtime, stream, described<PostForward>(), {x, residual, mixes.post, mixes.comb, out});
}

void post_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out, const TensorView& x,
              const TensorView& residual, const Mixes& mixes, const TensorView& grad_x,
              const TensorView& grad_residual, const Mixes& grad_mixes) {
  run_with(runtime, stream, described<PostBackward>(),
           {x, residual, mixes.post, mixes.comb, grad_out, grad_x, grad_residual, grad_mixes.post,
            grad_mixes.comb});
}

}  // namespace cukiln::mhc
