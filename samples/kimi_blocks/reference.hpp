// The same blocks for one sequence, in f32 on the CPU. Its MLA forms every key and value, and absorbs
// nothing.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <stdexcept>

#include "model.hpp"

namespace kimi {

class Reference {
 public:
  using Values = std::vector<float>;
  using Span = std::span<const float>;

  explicit Reference(const Model& model) : model_(model) {}

  /// Rounding decides between experts that nearly tie, so this takes the GPU's choice, once it has checked
  /// it.
  Values step(Span input, std::span<const i64> chosen) {
    Values x(input.begin(), input.end());
    add(x, 1, delta_attention(normalised(x, model_.kda_norm)));
    add(x, 1, swiglu(model_.dense_in.values, model_.dense_out.values, normalised(x, model_.dense_norm)));
    add(x, 1, latent_attention(normalised(x, model_.mla_norm)));
    add(x, 1, experts(normalised(x, model_.experts_norm), chosen));
    return normalised(x, model_.final_norm);
  }

 private:
  static float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
  static float dot(Span a, Span b) { return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0F); }
  static Span row(Span matrix, i64 index, i64 size) { return matrix.subspan(index * size, size); }

  static void add(std::span<float> sum, float factor, Span x) {
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += factor * x[i];
  }

  static Values times(Span matrix, Span x) {
    Values y(matrix.size() / x.size());
    for (i64 i = 0; i < std::ssize(y); ++i) y[i] = dot(row(matrix, i, std::ssize(x)), x);
    return y;
  }

  static Values normalised(Span x, const Weight& gain) {
    const float scale = 1 / std::sqrt(dot(x, x) / static_cast<float>(x.size()) + static_cast<float>(kEps));
    Values y = gain.values;
    for (std::size_t i = 0; i < y.size(); ++i) y[i] *= scale * x[i];
    return y;
  }

  static Values swiglu(Span first, Span second, Span x) {
    const Values both = times(first, x);
    Values gated(both.size() / 2);
    for (std::size_t i = 0; i < gated.size(); ++i)
      gated[i] = both[i] * sigmoid(both[i]) * both[gated.size() + i];
    return times(second, gated);
  }

  Values convolved(Span inputs) {
    Values mixed(3 * kAllHeads);
    for (i64 channel = 0; channel < 3 * kAllHeads; ++channel) {
      const std::span window = std::span(windows_).subspan(channel * kTaps, kTaps);
      std::shift_left(window.begin(), window.end(), 1);
      window.back() = inputs[channel];
      const float sum = dot(window, row(model_.filters.values, channel, kTaps));
      mixed[channel] = sum * sigmoid(sum);
    }
    return mixed;
  }

  Values delta_attention(Span x) {
    const Values all = times(model_.kda_in.values, x), mixed = convolved(all);
    const Values forget = times(model_.forget_up.values, Span(all).subspan(kForgetAt, kHeadSize));
    Values gates = times(model_.gate_up.values, Span(all).subspan(kGateAt, kHeadSize));
    for (i64 head = 0; head < kHeads; ++head) {
      const i64 first = head * kHeadSize;
      const Span q = row(mixed, head, kHeadSize), k = row(mixed, kHeads + head, kHeadSize);
      const Span v = row(mixed, 2 * kHeads + head, kHeadSize);
      Values decay(kHeadSize), out(kHeadSize);
      for (i64 i = 0; i < kHeadSize; ++i) {
        const float softplus = std::log1p(std::exp(forget[first + i] + model_.dt_bias.values[first + i]));
        decay[i] = std::exp(-std::exp(model_.a_log.values[head]) * softplus);
      }
      const float k_scale = 1 / std::sqrt(dot(k, k)), q_scale = 1 / std::sqrt(dot(q, q) * kHeadSize);
      for (i64 i = 0; i < kHeadSize; ++i) {
        const std::span state = std::span(states_).subspan((first + i) * kHeadSize, kHeadSize);
        std::ranges::transform(state, decay, state.begin(), std::multiplies());
        add(state, sigmoid(all[kBetaAt + head]) * (v[i] - dot(state, k) * k_scale) * k_scale, k);
        out[i] = dot(state, q) * q_scale;
      }
      out = normalised(out, model_.head_norm);
      for (i64 i = 0; i < kHeadSize; ++i) gates[first + i] = out[i] * sigmoid(gates[first + i]);
    }
    return times(model_.kda_out.values, gates);
  }

  Values latent_attention(Span x) {
    const Values all = times(model_.mla_in.values, x);
    const Values latent = normalised(Span(all).subspan(kLatentAt, kLatent), model_.latent_norm);
    tokens_.push_back({times(model_.latent_up.values, latent), Values(all.begin() + kKeyPartAt, all.end())});
    Values out(kAllHeads);
    for (i64 head = 0; head < kHeads; ++head) {
      const Span q = row(all, head, kQuerySize);
      Values sum(kHeadSize);
      float total = 0;
      for (const auto& [by_head, key_part] : tokens_) {
        const float score = dot(row(by_head, 2 * head, kHeadSize), q) + dot(key_part, q.last(kKeyPart));
        const float weight = std::exp(score / std::sqrt(float{kQuerySize}));
        add(sum, weight, row(by_head, 2 * head + 1, kHeadSize));
        total += weight;
      }
      add(std::span(out).subspan(head * kHeadSize, kHeadSize), 1 / total, sum);
    }
    return times(model_.mla_out.values, out);
  }

  Values experts(Span x, std::span<const i64> chosen) const {
    constexpr float kNearTie = 0.02F;
    Values scores = times(model_.router.values, x), ranks = model_.router_bias.values;
    std::ranges::transform(scores, scores.begin(), sigmoid);
    add(ranks, 1, scores);
    Values sorted = ranks;
    std::ranges::sort(sorted, std::greater());
    float total = 0;
    for (const i64 expert : chosen) {
      if (ranks.at(expert) < sorted[kChosen - 1] - kNearTie || std::ranges::count(chosen, expert) != 1)
        throw std::runtime_error("the GPU chose a wrong expert");
      total += scores[expert];
    }
    Values out = swiglu(model_.shared_in.values, model_.shared_out.values, x);
    for (const i64 expert : chosen) {
      add(out, static_cast<float>(kRoutedScale) * scores[expert] / total,
          swiglu(row(model_.experts_in.values, expert, 2 * kExpertWidth * kHidden),
                 row(model_.experts_out.values, expert, kHidden * kExpertWidth), x));
    }
    return out;
  }

  struct Token {
    Values by_head;
    Values key_part;
  };

  const Model& model_;
  Values windows_ = Values(3 * kAllHeads * kTaps);
  Values states_ = Values(kAllHeads * kHeadSize);
  std::vector<Token> tokens_;
};

}  // namespace kimi
