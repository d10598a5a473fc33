// The operations that each engine calls for a model.
#pragma once

#include <cukiln/catalogue.hpp>

#include "tools/commands/manifest/model.hpp"

namespace cukiln::manifest {

enum class Engine { transformers, vllm, sglang, own };

/// What a config does not say. An empty dtype stands for the engine's default.
struct Deployment {
  std::string dtype;
  std::int64_t tensor_parallel = 1;
  bool trains = false;
  std::int64_t drafts = 0;
  std::int64_t page_size = 64;
  std::string cache_dtype;
  std::string state_dtype;
  std::string conv_state_dtype;
};

struct Entry {
  std::string operation;
  Settings settings;

  bool operator==(const Entry&) const = default;
};

/// Entries that an engine uses all of, or none of.
struct Part {
  std::string name;
  std::vector<Entry> entries;
  /// Why cuKiln cannot compute it, where the entries would not show that.
  std::string objection;
};

/// Throws invalid_argument if the ranks cannot share the model evenly.
std::vector<Part> parts_of(const Model& model, Engine engine, const Deployment& deployment);

}  // namespace cukiln::manifest
