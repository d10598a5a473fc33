// This follows python/cukiln/integrations, and tests/python/test_manifest.py holds the two together.
#include "tools/commands/manifest/parts.hpp"

#include <cukiln/detail/text.hpp>

namespace cukiln::manifest {
namespace {

/// A setting with one value, or with several to sweep.
struct Sweep {
  Sweep(const char* setting, std::vector<std::string> texts) : name(setting), values(std::move(texts)) {}
  Sweep(const char* setting, const std::string& text) : name(setting), values{text} {}
  Sweep(const char* setting, const char* text) : name(setting), values{text} {}
  Sweep(const char* setting, std::int64_t number) : name(setting), values{std::to_string(number)} {}
  Sweep(const char* setting, bool flag) : name(setting), values{flag ? "true" : "false"} {}

  const char* name;
  std::vector<std::string> values;
};

using Sweeps = std::vector<Sweep>;
using Texts = std::vector<std::string>;

Texts false_and(bool also_true) { return also_true ? Texts{"false", "true"} : Texts{"false"}; }

std::string or_else(const std::string& given, const std::string& usual) {
  return given.empty() ? usual : given;
}

class PartLister {
 public:
  PartLister(const Model& model, Engine engine, const Deployment& deployment)
      : model_(model), engine_(engine), deployment_(deployment), dtype_(deployment.dtype) {}

  std::vector<Part> run() {
    if (model_.linear) linear_attention(*model_.linear);
    // The plug-ins take only the linear layers.
    if (engine_ == Engine::vllm || engine_ == Engine::sglang) return std::move(parts_);
    norm("norms", model_.hidden, true);
    if (model_.latent) latent_attention(*model_.latent);
    if (model_.grouped) grouped_attention(*model_.grouped);
    if (model_.experts && is_transformers()) router(*model_.experts);
    // transformers shards these by wrapping their projections, which `accelerate` then leaves to it.
    if (is_transformers() && deployment_.tensor_parallel > 1) return std::move(parts_);
    if (model_.dense_width) feed_forward("dense layers", *model_.dense_width);
    if (model_.experts) experts(*model_.experts);
    return std::move(parts_);
  }

 private:
  bool is_transformers() const { return engine_ == Engine::transformers; }
  bool trains() const { return deployment_.trains && (is_transformers() || engine_ == Engine::own); }

  std::int64_t split(std::int64_t count, const char* what) const {
    detail::require(count % deployment_.tensor_parallel == 0, "--tensor-parallel ",
                    deployment_.tensor_parallel, " does not divide the model's ", count, " ", what);
    return count / deployment_.tensor_parallel;
  }

  void begin(const char* name) { parts_.push_back({name}); }

  void require(bool holds, const std::string& otherwise) {
    if (!holds && parts_.back().objection.empty()) parts_.back().objection = otherwise;
  }

  void require_silu() {
    require(model_.activation == "silu", "the activation is " + model_.activation + ", not silu");
  }

  /// Adds an entry for every combination of values.
  void add(const std::string& operation, Sweeps sweeps, const Sweeps& more = {}) {
    sweeps.insert(sweeps.end(), more.begin(), more.end());
    std::vector<Entry> entries{{operation}};
    for (const Sweep& sweep : sweeps) {
      std::vector<Entry> longer;
      for (const Entry& entry : entries) {
        for (const std::string& value : sweep.values)
          longer.emplace_back(entry).settings.emplace_back(sweep.name, value);
      }
      entries = std::move(longer);
    }
    parts_.back().entries.insert(parts_.back().entries.end(), entries.begin(), entries.end());
  }

  std::string conv_state_dtype() const {
    return is_transformers() ? dtype_ : or_else(deployment_.conv_state_dtype, dtype_);
  }

  std::string state_dtype() const {
    if (is_transformers()) return "f32";
    if (!deployment_.state_dtype.empty()) return deployment_.state_dtype;
    if (engine_ != Engine::vllm) return or_else(model_.state_dtype, "f32");
    if (model_.is_kimi) return "f32";
    return model_.type == "qwen3_next" ? conv_state_dtype() : or_else(model_.state_dtype, conv_state_dtype());
  }

  void linear_attention(LinearAttention layer) {
    begin("linear attention");
    require(layer.key_size == layer.value_size, "keys and values differ in size");
    if (!model_.is_kimi || is_transformers()) require_silu();
    if (is_transformers()) {
      // It gives every rank all heads of these layers.
      layer.has_lower_bound = false;
      layer.gate_activation = model_.is_kimi ? "sigmoid" : "silu";
    } else {
      layer.key_heads = split(layer.key_heads, "key heads of linear attention");
      layer.value_heads = split(layer.value_heads, "value heads of linear attention");
    }
    const bool has_f32_filters = model_.is_kimi && (engine_ == Engine::vllm || engine_ == Engine::sglang);
    linear_steps(layer, has_f32_filters ? "f32" : dtype_, dtype_);
    // Mixed precision keeps the weights in f32.
    if (trains()) linear_steps(layer, "f32", "f32");
  }

  void linear_steps(const LinearAttention& layer, const std::string& filter_dtype,
                    const std::string& gain_dtype) {
    const std::string rule = model_.is_kimi ? "kda." : "gdn.";
    const std::int64_t channels = (2 * layer.key_heads + layer.value_heads) * layer.key_size;
    const Sweeps conv{{"channels", channels},         {"width", layer.conv_width},
                      {"activation", "silu"},         {"dtype", dtype_},
                      {"weight_dtype", filter_dtype}, {"state_dtype", conv_state_dtype()}};
    const Sweeps norm{{"head_size", layer.value_size},
                      {"activation", layer.gate_activation},
                      {"dtype", dtype_},
                      {"weight_dtype", gain_dtype},
                      {"has_weight", true}};
    const auto recurrence = [&](const std::string& gate_dtype) {
      return Sweeps{{"heads", layer.key_heads},
                    {"value_heads", layer.value_heads},
                    {"head_size", layer.key_size},
                    {"dtype", dtype_},
                    {"g_dtype", gate_dtype},
                    {"beta_dtype", gate_dtype},
                    {"state_dtype", state_dtype()},
                    {"state_v_first", !is_transformers()},
                    {"has_lower_bound", layer.has_lower_bound}};
    };

    add("conv.causal_fwd", conv);
    if (engine_ == Engine::sglang && !model_.is_kimi) {
      add("gdn.fwd", recurrence("f32"), {{"use_gate_in_kernel", false}});
    } else {
      add(rule + "fwd", recurrence(dtype_), {{"has_saved", false_and(trains())}});
    }
    const bool has_drafts = deployment_.drafts > 0 && !is_transformers();
    if (engine_ == Engine::vllm)
      add("conv.causal_update", conv, {{"has_num_accepted_tokens", false_and(has_drafts)}});
    if (engine_ == Engine::vllm || engine_ == Engine::sglang) add(rule + "decode", recurrence(dtype_));

    const bool keeps_its_norm =
        engine_ == Engine::sglang || (engine_ == Engine::vllm && !model_.is_kimi && !has_drafts);
    if (keeps_its_norm) return;
    add("norm.gated_fwd", norm);
    add(rule + "fused_decode", recurrence(dtype_),
        {{"channels", channels},
         {"width", layer.conv_width},
         {"activation", layer.gate_activation},
         {"conv_weight_dtype", filter_dtype},
         {"conv_state_dtype", conv_state_dtype()},
         {"norm_weight_dtype", gain_dtype},
         {"has_drafts", false_and(has_drafts)}});
    if (!trains()) return;
    add("conv.causal_bwd", conv);
    add("norm.gated_bwd", norm);
    add(rule + "bwd", recurrence(dtype_),
        {{"has_saved", true},
         {"has_A_log", true},
         {"has_dt_bias", true},
         {"has_cu_seqlens", false_and(!is_transformers())}});
  }

  void norm(const char* name, std::int64_t size, bool also_with_residual = false) {
    begin(name);
    const Sweeps row{
        {"hidden", size}, {"dtype", dtype_}, {"zero_centred", !model_.is_kimi}, {"has_weight", true}};
    add("norm.rms_fwd", row, {{"has_residual", false_and(also_with_residual)}});
    if (trains()) add("norm.rms_bwd", row, {{"has_residual_out_grad", false_and(also_with_residual)}});
  }

  /// `accelerate` makes pages of its own over transformers' cache, and decodes one token at a time.
  Sweeps cache() const {
    const Deployment paged = is_transformers() ? Deployment{} : deployment_;
    return {{"page_size", paged.page_size}, {"kv_dtype", or_else(paged.cache_dtype, dtype_)}};
  }

  Sweeps decode_steps() const {
    Texts lengths{"1"};
    for (std::int64_t drafts = 1; drafts <= deployment_.drafts && !is_transformers(); ++drafts)
      lengths.push_back(std::to_string(drafts + 1));
    Sweeps sweeps = cache();
    sweeps.insert(sweeps.end(), {{"q_dtype", dtype_}, {"q_len_per_req", lengths}});
    return sweeps;
  }

  void latent_attention(const LatentAttention& layer) {
    if (layer.query_rank != 0) norm("norm of queries", layer.query_rank);
    norm("norm of latents", layer.latent);
    begin("latent attention");
    const bool has_key_part = layer.key_part != 0;
    require(layer.latent == 512 && (layer.key_part == 64 || !has_key_part),
            detail::concat("cached rows are ", layer.latent, " + ", layer.key_part, " wide, not 512 + 64"));
    const std::int64_t heads = is_transformers() ? layer.heads : split(layer.heads, "attention heads");
    if (!is_transformers()) {
      add("attention.mla_append", cache(),
          {{"dtype", dtype_}, {"has_k_pe", has_key_part}, {"slot_dtype", Texts{"i32", "i64"}}});
    }
    add("attention.mla_absorb_k",
        {{"num_heads", heads}, {"head_dim", layer.key_size}, {"dtype", dtype_}, {"has_q_pe", has_key_part}});
    add("attention.mla_decode", {{"num_heads", heads}, {"head_dim", layer.latent + layer.key_part}},
        decode_steps());
    add("attention.mla_absorb_v", {{"num_heads", heads}, {"head_dim", layer.value_size}, {"dtype", dtype_}});
  }

  void grouped_attention(const GroupedAttention& layer) {
    norm("norms of heads", layer.head_size);
    begin("attention");
    const std::int64_t heads = split(layer.heads, "attention heads");
    // Where there are more ranks than cache heads, several hold a copy of each.
    const std::int64_t cache_heads = deployment_.tensor_parallel % layer.cache_heads == 0
                                         ? 1
                                         : split(layer.cache_heads, "key and value heads");
    add("rope.apply_rotary",
        {{"query_heads", heads},
         {"key_heads", cache_heads},
         {"head_size", layer.rotated_size},
         {"dtype", dtype_}},
        is_transformers() ? Sweeps{}
                          : Sweeps{{"has_positions", true}, {"position_dtype", Texts{"i32", "i64"}}});
    add("attention.paged_decode",
        {{"num_qo_heads", heads}, {"num_kv_heads", cache_heads}, {"head_dim", layer.head_size}},
        decode_steps());
  }

  Sweeps routing(const Experts& layer) {
    require(layer.normalises_weights, "the router does not normalise its weights");
    // transformers has Kimi-Linear's logits in f32, except under autocast. Those in f16 are widened.
    Texts logits;
    if (!is_transformers() || model_.is_kimi || dtype_ != "bf16") logits.emplace_back("f32");
    if (dtype_ == "bf16" && (!is_transformers() || !model_.is_kimi || trains())) logits.emplace_back("bf16");
    return {{"num_routed_experts", layer.count},
            {"num_topk", layer.chosen},
            {"num_groups", layer.groups},
            {"num_topk_groups", layer.chosen_groups},
            {"scoring_func", model_.is_kimi ? "sigmoid" : "softmax"},
            {"logits_dtype", logits}};
  }

  void router(const Experts& layer) {
    begin("router");
    add("moe.top2_sum_gate", routing(layer));
  }

  void begin_products(const char* name) {
    begin(name);
    require(dtype_ == "bf16", "the products are in " + dtype_ + ", not bf16");
    require_silu();
  }

  void feed_forward(const char* name, std::int64_t whole_width) {
    begin_products(name);
    const std::int64_t width = split(whole_width, "channels of a feed-forward layer");
    add("gemm.bf16", {{"n", width}, {"k", model_.hidden}, {"has_up", true}});
    if (!is_transformers()) add("gemm.bf16", {{"n", model_.hidden}, {"k", width}});
  }

  void experts(const Experts& layer) {
    // `accelerate` still takes it where it leaves the routed ones.
    if (is_transformers() && layer.shared_width != 0) feed_forward("shared expert", layer.shared_width);
    begin_products("experts");
    add(is_transformers() ? "moe.experts" : "moe.layer",
        {{"hidden", model_.hidden},
         {"num_experts", layer.count},
         {"intermediate", split(layer.width, "channels of an expert")},
         {"shared_intermediate", split(layer.shared_width, "channels of the shared expert")},
         {"has_shared_logits", !model_.is_kimi && layer.shared_width != 0}},
        is_transformers() ? Sweeps{{"num_topk", layer.chosen}} : routing(layer));
  }

  const Model& model_;
  Engine engine_;
  const Deployment& deployment_;
  const std::string& dtype_;
  std::vector<Part> parts_;
};

}  // namespace

std::vector<Part> parts_of(const Model& model, Engine engine, const Deployment& deployment) {
  return PartLister(model, engine, deployment).run();
}

}  // namespace cukiln::manifest
