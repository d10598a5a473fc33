#include "moe/router.hpp"

namespace cukiln::moe {
namespace {

std::array<u32, 4> philox(std::array<u32, 4> counter, std::array<u32, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const u64 low = counter[0] * u64{0xD2511F53}, high = counter[2] * u64{0xCD9E8D57};
    counter = {static_cast<u32>(high >> 32) ^ counter[1] ^ key[0], static_cast<u32>(high),
               static_cast<u32>(low >> 32) ^ counter[3] ^ key[1], static_cast<u32>(low)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

struct TopkGateForward final : Operation {
  Routing router{*this, true};
  Size seed = integer("seed", "Random routes repeat under one seed and ep_rank")
                  .per_call()
                  .at_most(0xFFFFFFFF)
                  .defaults_to(0);
  Flag with_scores = flag("with_scores", "Also write scores").per_call();
  Tensor image_token_mask =
      input("image_token_mask", "True ranks a token by image_bias", router.mask).optional().integers(0, 2);
  Tensor image_bias =
      input("image_bias", "In place of bias", router.bias).when(image_token_mask.given()).normal(0, 0.01);
  Tensor force_random =
      input("force_random", "True gives a token distinct physical experts and weights at random", router.mask)
          .optional()
          .integers(0, 2);
  Tensor scores = output("scores", "For topk_gate_backward; zero where a token is masked or random",
                         DType::f32, {router.num_tokens, router.num_routed_experts})
                      .aligned(16)
                      .when(with_scores)
                      .shows(with_scores)
                      .within({.relative = 1e-6});

  TopkGateForward()
      : Operation("moe.topk_gate_forward",
                  "The router with a bias for image tokens, random routes and saved scores") {
    const std::string options =
        "num_topk, use_shared_as_routed, num_shared_experts, routed_scaling_factor, ep_rank, mask, bias, "
        "image_bias, image_token_mask, fix_routing_mask, to_physical_map, logical_count, unmapped_topk_idx, "
        "force_random, seed";
    cpp("(logits, GateOptions options{" + options + "}, topk_idx, topk_weights, scores = {}, status = {})");
    python(
        "(logits, num_topk); scoring_func = None; num_ep_ranks = None; tp_rank = None; num_tp_ranks = None");
    examples(
        {"num_tokens=33 has_bias=false with_scores=true",
         "num_tokens=70 num_routed_experts=36 num_topk=6 use_shared_as_routed=true num_shared_experts=2 "
         "num_replicas=2 ep_rank=3 seed=5 has_mask=true has_image_token_mask=true has_force_random=true "
         "has_fix_routing_mask=true has_unmapped_topk_idx=true with_scores=true routed_scaling_factor=1.5",
         "num_tokens=9 num_routed_experts=33 num_topk=32 has_force_random=true with_scores=true"});
  }

  void infer(Call& call) const override { router.ranks.check(call); }
  void prepare(Plan& plan) const override {
    plan.add(0, "top2_sum_gate", router.type(plan), Routing::kThreads, "cukiln::moe::GateArguments");
  }
  void bind(const Call& call, Launches& launches) const override {
    launches.add(
        0, launch_of_warps(call[router.num_tokens], Routing::kThreads),
        GateArguments{router.arguments(call, launches), call.data(image_bias), call.data(image_token_mask),
                      call.data(force_random), call.data(scores), static_cast<u32>(call[seed])},
        call[router.num_tokens]);
  }

  void reference(const Call& call) const override {
    if (call.has(scores)) host::Random::fill(call[scores], [] { return 0.0; });
    router.reference(call, [&](i64 token) {
      const auto is_set = [&](const Tensor& flags) {
        return call.has(flags) && call.elements(flags).get(token) != 0;
      };
      if (is_set(force_random)) return route_at_random(call, token);
      const std::vector<float> row =
          router.reference_token(call, token, call[is_set(image_token_mask) ? image_bias : router.bias]);
      if (call.has(scores)) std::ranges::copy(row, &call.elements(scores).raw<float>(token, 0));
    });
  }

  void route_at_random(const Call& call, i64 token) const {
    std::vector<i64> left;
    for (i64 expert = 0; expert < call[router.num_routed_experts] + router.shared_slots(call); ++expert) {
      const int replicas =
          call.has(router.logical_count) ? call.elements(router.logical_count).raw<int>(expert) : 1;
      for (int replica = 0; replica < replicas; ++replica) left.push_back(std::ssize(left));
    }
    for (i64 slot = 0; slot < router.slots(call); ++slot) {
      const u64 subsequence = 32 * token + slot;
      const auto draws = philox({0, 0, static_cast<u32>(subsequence), static_cast<u32>(subsequence >> 32)},
                                {static_cast<u32>(call[router.ep_rank]), static_cast<u32>(call[seed])});
      const auto taken = left.begin() + draws[1] % std::ssize(left);
      call.elements(router.topk_idx).raw<i64>(token, slot) = *taken;
      call.elements(router.topk_weights).set((draws[0] + 0.5) * 0x1p-32, token, slot);
      left.erase(taken);
      if (call.has(router.unmapped_topk_idx) && slot < call[router.num_topk])
        call.elements(router.unmapped_topk_idx).set(-1, token, slot);
    }
  }
};

const Registered<TopkGateForward> kTopkGateForward;

}  // namespace
}  // namespace cukiln::moe
