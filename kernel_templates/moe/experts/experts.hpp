// The steps of a bf16 expert layer after routing, which moe.experts and moe.layer share.
#pragma once

#include "moe/slots.hpp"

namespace cukiln::moe {

struct ExpertSteps {
  /// The ids from here on are the operation's own.
  static constexpr int kFirstFreeVariant = 16;

  ExpertSteps(const Status& reports, const Size& tokens, Formula slots);

  void check(const Call& call) const;
  void prepare(Plan& plan) const;
  void bind(const Call& call, Launches& launches, const TensorView& ids, const TensorView& weights) const;
  void reference(const Call& call, const TensorView& ids, const TensorView& weights) const;
  Cost cost(const Call& call, const TensorView& ids) const;
  /// One more than the largest id that a slot may have.
  i64 id_count(const Values& values) const { return values[values[map_size] != 0 ? map_size : num_experts]; }

  const Status& status;
  Size num_tokens;
  Formula token_slots;

  Operation& op = status.op;
  Size hidden = op.size("hidden", "Columns of x").at_most(1 << 24).multiple_of(8).usual(2304);
  Size intermediate =
      op.size("intermediate", "An expert's width").at_most(1 << 23).multiple_of(8).usual(1024);
  Size num_experts = op.size("num_experts", "Experts on this GPU").at_most(kMaxExperts).usual(32);
  Size map_size =
      op.size("num_global_experts", "Entries of expert_map; 0 without it").between(0, 1 << 16).defaults_to(0);
  Size shared_width = op.size("shared_intermediate", "The shared expert's width; 0 without one")
                          .between(0, 1 << 23)
                          .multiple_of(8)
                          .defaults_to(0);
  Size tile_m = op.tunable("tile_m", "Rows of a tile in every product", {16, 64, 128, 256});

  Tensor x = op.input("x", "Activations", DType::bf16, {num_tokens, hidden});
  Tensor gate_up_proj = op.input("gate_up_proj", "Each expert's gate rows, then its up rows", DType::bf16,
                                 {num_experts, 2 * intermediate, hidden});
  Tensor down_proj =
      op.input("down_proj", "Each expert's second matrix", DType::bf16, {num_experts, hidden, intermediate});
  Tensor expert_map = op.input("expert_map", "Each id's expert on this GPU, or -1", DType::i32, {map_size})
                          .when(!!map_size)
                          .integers(-1, num_experts);
  Tensor shared_gate_proj =
      op.input("shared_gate_proj", "The shared expert's gate", DType::bf16, {shared_width, hidden});
  Tensor shared_up_proj = op.input("shared_up_proj", "The shared expert's up", shared_gate_proj);
  Tensor shared_down_proj =
      op.input("shared_down_proj", "The shared expert's second matrix", DType::bf16, {hidden, shared_width});
  Tensor shared_logits =
      op.input("shared_logits", "Their sigmoids weight the shared expert", DType::bf16, {num_tokens})
          .optional();
  Tensor out = op.output("out", "The experts' weighted sum", x).within({.rms = 0.006});

 private:
  /// Returns where each expert's rows end.
  TensorView dispatch(const Call& call, Launches& launches, const TensorView& ids, const TensorView& rows,
                      const TensorView& positions) const;
  void reduce(const Call& call, Launches& launches, const TensorView& rows, const TensorView& positions,
              const TensorView& weights) const;
  /// For references: a slot's expert on this GPU, or -1.
  i64 local_expert(const Call& call, i64 id) const;
};

}  // namespace cukiln::moe
