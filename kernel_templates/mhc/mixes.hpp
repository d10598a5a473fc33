// What the descriptions of this family share.
#pragma once

#include "common/streams.hpp"
#include "mhc/arguments.cuh"
#include "mhc/reference.hpp"

namespace cukiln::mhc {

using reference::Numbers;
using reference::read;
using reference::write;

inline Size stream_count(Operation& op, bool is_option = false) {
  return (is_option ? op.integer("mhc_mult", "Residual streams") : op.size("mhc_mult", "Residual streams"))
      .one_of({2, 4, 8})
      .usual(4);
}
inline Tokens stream_tokens(Operation& op, bool is_option = false) {
  return {op, stream_count(op, is_option), hidden_size(op)};
}

inline Size thread_tunable(Operation& op) {
  return op.tunable("block_threads", "The most threads in a block", {64, 128, 256, 512});
}
inline Real pre_eps_option(Operation& op) {
  return op.real("pre_eps", "Added to the read weights").defaults_to(1e-6);
}
inline Real post_mult_option(Operation& op) {
  return op.real("post_mult_value", "The largest write weight").defaults_to(1);
}
inline Real sinkhorn_eps_option(Operation& op, const char* name) {
  return op.real(name, "Added to the softmax and to each divisor").defaults_to(1e-6);
}
inline Size repeat_option(Operation& op, const char* name) {
  return op.integer(name, "Sinkhorn's column steps").per_call().between(1, 10'000).defaults_to(10);
}

inline std::vector<std::string> usual_examples(const std::string& with_first = "") {
  return {"num_tokens=37 hidden=2568" + with_first, "num_tokens=70 mhc_mult=2 hidden=8",
          "num_tokens=5 mhc_mult=8 hidden=520"};
}

}  // namespace cukiln::mhc
