// What a hybrid model's config.json says about its kernels.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace cukiln::manifest {

struct LinearAttention {
  std::int64_t key_heads = 0;
  std::int64_t value_heads = 0;
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
  std::int64_t conv_width = 0;
  /// transformers reads neither of these, and the servers both.
  bool has_lower_bound = false;
  std::string gate_activation;
};

struct LatentAttention {
  std::int64_t heads = 0;
  /// 0 if queries are projected in one step.
  std::int64_t query_rank = 0;
  std::int64_t latent = 0;
  std::int64_t key_part = 0;
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
};

struct GroupedAttention {
  std::int64_t heads = 0;
  std::int64_t cache_heads = 0;
  std::int64_t head_size = 0;
  std::int64_t rotated_size = 0;
};

struct Experts {
  std::int64_t count = 0;
  std::int64_t chosen = 0;
  std::int64_t width = 0;
  std::int64_t shared_width = 0;
  /// Both 0 if every group can be chosen.
  std::int64_t groups = 0;
  std::int64_t chosen_groups = 0;
  bool normalises_weights = true;
};

/// A part is absent if no layer has it.
struct Model {
  std::string type;
  /// Otherwise it is one of the Qwen models.
  bool is_kimi = false;
  /// As manifests name dtypes; empty if the config has none.
  std::string dtype;
  std::string state_dtype;
  std::int64_t hidden = 0;
  std::string activation;
  std::optional<LinearAttention> linear;
  std::optional<LatentAttention> latent;
  std::optional<GroupedAttention> grouped;
  std::optional<std::int64_t> dense_width;
  std::optional<Experts> experts;
};

/// Reads the file as transformers does, defaults and aliases included. Throws io, or invalid_file with the
/// line and column.
Model read_model(const std::string& path);

}  // namespace cukiln::manifest
