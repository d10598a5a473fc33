#include "tools/commands/manifest/model.hpp"

#include <algorithm>
#include <cukiln/detail/text.hpp>
#include <set>

#include "support/files.hpp"
#include "support/json_document.hpp"

namespace cukiln::manifest {
namespace {

using detail::concat;

/// Products of two sizes cannot overflow.
constexpr std::int64_t kLargestSize = 1 << 24;
constexpr std::size_t kLargestConfigBytes = 64 << 20;

/// One object of the file, which may be absent. A null counts as absent too.
class Section {
 public:
  Section(const JsonDocument& document, const llvm::json::Value* value, std::string place)
      : document_(&document), place_(std::move(place)) {
    if (value == nullptr) return;
    fields_ = value->getAsObject();
    if (fields_ == nullptr) document.fail(place_, "expected an object, as in a model's config.json");
  }

  bool has(const char* key) const { return find(key) != nullptr; }
  Section section(const char* key) const { return {*document_, find(key), place_of(key)}; }

  [[noreturn]] void fail(const std::string& key, const std::string& problem) const {
    document_->fail(key.empty() ? place_ : place_of(key), problem);
  }

  std::int64_t size(const char* key, std::int64_t usual, std::int64_t least = 1) const {
    return has(key) ? size_from(*find(key), key, least) : usual;
  }

  std::string text(const char* key, const std::string& usual = "") const {
    return has(key) ? text_from(*find(key), key) : usual;
  }

  bool flag(const char* key, bool usual) const {
    if (!has(key)) return usual;
    const auto value = find(key)->getAsBoolean();
    if (!value) fail(key, "expected true or false");
    return *value;
  }

  double share(const char* key, double usual) const {
    if (!has(key)) return usual;
    const auto value = find(key)->getAsNumber();
    if (!value || *value < 0 || *value > 1) fail(key, "expected a number from 0 to 1");
    return *value;
  }

  std::vector<std::int64_t> indices(const char* key) const {
    std::vector<std::int64_t> result;
    for (const llvm::json::Value& item : list(key))
      result.push_back(size_from(item, concat(key, "[", result.size(), "]"), 0));
    return result;
  }

  /// Whether a list of kinds, one for each layer, has the first kind and whether it has the second.
  std::pair<bool, bool> kinds(const char* key, const char* first, const char* second) const {
    std::pair found{false, false};
    std::size_t index = 0;
    for (const llvm::json::Value& item : list(key)) {
      const std::string place = concat(key, "[", index++, "]"), kind = text_from(item, place);
      if (kind != first && kind != second)
        fail(place, concat("unknown kind of layer '", kind, "'; expected ", first, " or ", second));
      (kind == first ? found.first : found.second) = true;
    }
    if (index == 0) fail(key, "expected a kind for each layer");
    return found;
  }

 private:
  const llvm::json::Value* find(const char* key) const {
    const llvm::json::Value* value = fields_ == nullptr ? nullptr : fields_->get(key);
    return value == nullptr || value->kind() == llvm::json::Value::Null ? nullptr : value;
  }

  std::string place_of(const std::string& key) const { return place_.empty() ? key : place_ + "." + key; }

  llvm::ArrayRef<llvm::json::Value> list(const char* key) const {
    if (!has(key)) return {};
    const llvm::json::Array* items = find(key)->getAsArray();
    if (items == nullptr) fail(key, "expected a list");
    return {items->data(), items->size()};
  }

  std::int64_t size_from(const llvm::json::Value& value, const std::string& key, std::int64_t least) const {
    const auto size = value.getAsInteger();
    if (!size || *size < least || *size > kLargestSize)
      fail(key, concat("expected an integer from ", least, " to ", kLargestSize));
    return *size;
  }

  std::string text_from(const llvm::json::Value& value, const std::string& key) const {
    const auto text = value.getAsString();
    if (!text) fail(key, "expected a string");
    return text->str();
  }

  const JsonDocument* document_;
  const llvm::json::Object* fields_ = nullptr;
  std::string place_;
};

std::string short_dtype(const std::string& name) {
  return name == "bfloat16" ? "bf16" : name == "float16" ? "f16" : name == "float32" ? "f32" : name;
}

std::string activation_of(const Section& config, const char* key) {
  const std::string name = config.text(key, "silu");
  return name == "swish" ? "silu" : name;
}

/// Whether there are linear layers, and whether there are full ones.
std::pair<bool, bool> listed_attention(const Section& config) {
  return config.kinds("layer_types", "linear_attention", "full_attention");
}

std::pair<bool, bool> kimi_attention(const Section& config, const Section& linear, std::int64_t layers) {
  if (config.has("layer_types")) return listed_attention(config);
  if (!linear.has("kda_layers") || !linear.has("full_attn_layers")) return {true, layers > 4};
  return {!linear.indices("kda_layers").empty(), !linear.indices("full_attn_layers").empty()};
}

Experts kimi_experts(const Section& config) {
  Experts experts{.count = config.size("num_experts", config.size("num_local_experts", 256)),
                  .chosen = config.size("num_experts_per_token", config.size("num_experts_per_tok", 8)),
                  .width = config.size("moe_intermediate_size", 1024),
                  .groups = config.size("num_expert_group", config.size("n_group", 1)),
                  .chosen_groups = config.size("topk_group", 1),
                  .normalises_weights = config.flag("moe_renormalize", config.flag("norm_topk_prob", true))};
  experts.shared_width =
      experts.width * config.size("num_shared_experts", config.size("n_shared_experts", 1, 0), 0);
  if (experts.chosen_groups >= experts.groups) experts.groups = experts.chosen_groups = 0;
  return experts;
}

void read_kimi(const Section& config, Model& model) {
  const Section linear = config.section("linear_attn_config");
  const std::int64_t layers = config.size("num_hidden_layers", 27);
  model.is_kimi = true;
  model.hidden = config.size("hidden_size", 2304);

  const auto [has_linear, has_full] = kimi_attention(config, linear, layers);
  if (has_linear) {
    const std::int64_t heads = linear.size("num_heads", config.size("linear_num_heads", 32));
    const std::int64_t size = linear.size("head_dim", config.size("linear_head_dim", 128));
    model.linear = {
        .key_heads = heads,
        .value_heads = heads,
        .key_size = size,
        .value_size = size,
        .conv_width = linear.size("short_conv_kernel_size", config.size("linear_conv_kernel_dim", 4)),
        .has_lower_bound = linear.has("gate_lower_bound"),
        .gate_activation = "sigmoid"};
  }
  if (has_full) {
    model.latent = {.heads = config.size("num_attention_heads", 32),
                    .query_rank = config.size("q_lora_rank", 0),
                    .latent = config.size("kv_lora_rank", 512),
                    .key_part = config.size("qk_rope_head_dim", 64, 0),
                    .key_size = config.size("qk_nope_head_dim", 128),
                    .value_size = config.size("v_head_dim", 128)};
  }

  const std::int64_t dense_layers = config.size("first_k_dense_replace", 1, 0);
  const auto [has_dense, has_sparse] = config.has("mlp_layer_types")
                                           ? config.kinds("mlp_layer_types", "dense", "sparse")
                                           : std::pair(dense_layers > 0, dense_layers < layers);
  if (has_dense) model.dense_width = config.size("intermediate_size", 9216);
  if (has_sparse) model.experts = kimi_experts(config);
}

/// The sizes that transformers gives a Qwen model whose config omits them.
struct QwenDefaults {
  std::int64_t hidden;
  std::int64_t layers;
  std::int64_t cache_heads;
  /// 0 if the family has no such layers.
  std::int64_t dense_width;
  std::int64_t experts;
  std::int64_t chosen;
};

void read_qwen_attention(const Section& config, const QwenDefaults& usual, Model& model) {
  const std::int64_t interval = config.size("full_attention_interval", 4);
  const auto [has_linear, has_full] =
      config.has("layer_types")
          ? listed_attention(config)
          : std::pair(interval > 1, interval <= config.size("num_hidden_layers", usual.layers));
  if (has_linear) {
    model.linear = {.key_heads = config.size("linear_num_key_heads", 16),
                    .value_heads = config.size("linear_num_value_heads", 32),
                    .key_size = config.size("linear_key_head_dim", 128),
                    .value_size = config.size("linear_value_head_dim", 128),
                    .conv_width = config.size("linear_conv_kernel_dim", 4),
                    .gate_activation = activation_of(config, "output_gate_type")};
  }
  if (!has_full) return;
  const Section rope = config.section(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const double share = rope.share("partial_rotary_factor", config.share("partial_rotary_factor", 0.25));
  const std::int64_t size = config.size("head_dim", 256);
  const auto rotated = static_cast<std::int64_t>(static_cast<double>(size) * share);
  model.grouped = {.heads = config.size("num_attention_heads", 16),
                   .cache_heads = config.size("num_key_value_heads", usual.cache_heads),
                   .head_size = size,
                   .rotated_size = rotated + rotated % 2};
}

/// Whether there are dense feed-forward layers, and whether there are experts.
std::pair<bool, bool> qwen_feed_forward(const Section& config, const QwenDefaults& usual) {
  if (usual.dense_width == 0 || usual.experts == 0) return {usual.experts == 0, usual.dense_width == 0};
  if (config.size("num_experts", usual.experts, 0) == 0) return {true, false};
  const std::int64_t layers = config.size("num_hidden_layers", usual.layers);
  const std::int64_t step = config.size("decoder_sparse_step", 1);
  const std::vector<std::int64_t> listed = config.indices("mlp_only_layers");
  const auto sparse =
      layers / step - std::ranges::count_if(std::set(listed.begin(), listed.end()), [&](std::int64_t layer) {
        return layer < layers && (layer + 1) % step == 0;
      });
  return {sparse<layers, sparse> 0};
}

void read_qwen(const Section& config, const QwenDefaults& usual, Model& model) {
  model.hidden = config.size("hidden_size", usual.hidden);
  read_qwen_attention(config, usual, model);
  const auto [has_dense, has_sparse] = qwen_feed_forward(config, usual);
  if (has_dense) model.dense_width = config.size("intermediate_size", usual.dense_width);
  if (!has_sparse) return;
  // Qwen3.5's router always normalises.
  model.experts = {.count = config.size("num_experts", usual.experts),
                   .chosen = config.size("num_experts_per_tok", usual.chosen),
                   .width = config.size("moe_intermediate_size", 512),
                   .shared_width = config.size("shared_expert_intermediate_size", 512, 0),
                   .normalises_weights = model.type != "qwen3_next" || config.flag("norm_topk_prob", true)};
}

}  // namespace

Model read_model(const std::string& path) {
  const JsonDocument document(path, as_utf8(read_bytes(path, kLargestConfigBytes, "config")));
  const Section whole(document, &document.root(), "");
  const Section config = whole.has("text_config") ? whole.section("text_config") : whole;
  const auto dtype_in = [](const Section& section) {
    return section.text("dtype", section.text("torch_dtype"));
  };
  const Section& typed = config.has("model_type") ? config : whole;

  Model model{.type = typed.text("model_type"),
              .dtype = short_dtype(dtype_in(dtype_in(whole).empty() ? config : whole)),
              .state_dtype = short_dtype(config.text("mamba_ssm_dtype")),
              .activation = activation_of(config, "hidden_act")};
  if (model.type == "kimi_linear") {
    read_kimi(config, model);
  } else if (model.type == "qwen3_next") {
    read_qwen(config, {2048, 48, 2, 5632, 512, 10}, model);
  } else if (model.type == "qwen3_5" || model.type == "qwen3_5_text") {
    read_qwen(config, {4096, 32, 4, 12288, 0, 0}, model);
  } else if (model.type == "qwen3_5_moe" || model.type == "qwen3_5_moe_text") {
    read_qwen(config, {2048, 40, 2, 0, 256, 8}, model);
  } else {
    const bool is_named = typed.has("model_type");
    typed.fail(is_named ? "model_type" : "",
               concat(is_named ? "unknown model type '" + model.type + "'" : "there is no \"model_type\"",
                      "; the known ones are kimi_linear, qwen3_next, qwen3_5, qwen3_5_text, qwen3_5_moe and "
                      "qwen3_5_moe_text"));
  }
  return model;
}

}  // namespace cukiln::manifest
