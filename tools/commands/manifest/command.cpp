#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>

#include <cukiln/detail/text.hpp>
#include <cukiln/device.hpp>
#include <cukiln/ops.hpp>

#include "support/files.hpp"
#include "support/json_document.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/request_options.hpp"
#include "tools/commands/manifest/parts.hpp"

namespace cukiln::cli {
namespace {

using detail::concat;
using manifest::Deployment;
using manifest::Engine;
using manifest::Entry;
using manifest::Part;

/// In the order of Engine.
constexpr const char* kEngineNames[] = {"transformers", "vllm", "sglang", "own"};
constexpr int kMostDrafts = 255;

// A manifest that a person wrote or a program recorded cannot be made again, so it counts as another kind.
constexpr std::string_view kManifestOpening = R"({"comment": "Written by `cukiln manifest`)";
constexpr cache::OutputKind kModelManifest{
    "a model's manifest", [](std::string_view start) { return start.starts_with(kManifestOpening); }};

/// The options that describe a server, with the engines in which each chooses kernels.
constexpr std::pair<const char*, std::string_view> kServerOptions[] = {
    {"--tensor-parallel", "transformers vllm sglang own"},
    {"--drafts", "vllm own"},
    {"--page-size", "own"},
    {"--cache-dtype", "own"},
    {"--state-dtype", "vllm sglang own"},
    {"--conv-state-dtype", "vllm sglang own"}};

Engine parse_engine(const std::string& name) {
  const Words known(std::begin(kEngineNames), std::end(kEngineNames));
  const auto found = llvm::find(known, name);
  if (found == known.end()) {
    throw UsageError(concat("unknown engine '", name, "'", suggestion(name, known), " The engines are ",
                            llvm::join(known, ", ")));
  }
  return static_cast<Engine>(found - known.begin());
}

/// A server's options leave open which engine is meant, and a kernel too many is better than a miss.
Words default_engines(const Arguments& arguments) {
  if (llvm::none_of(kServerOptions, [&](const auto& option) { return arguments.given(option.first); }))
    return {"transformers"};
  return {std::begin(kEngineNames), std::end(kEngineNames)};
}

void note_unused_options(const Arguments& arguments, const Words& engines) {
  const auto check = [&](const char* option, std::string_view users) {
    const auto uses = [&](const std::string& engine) { return users.find(engine) != std::string_view::npos; };
    if (arguments.given(option) && llvm::none_of(engines, uses))
      print_note(concat("cukiln: ", option, " changes no kernel of ", llvm::join(engines, " or ")));
  };
  for (const auto& [option, users] : kServerOptions) check(option, users);
  check("--training", "transformers own");
}

std::string unless_auto(const std::string& choice) { return choice == "auto" ? "" : choice; }

std::string dtype_of(const manifest::Model& model, const std::string& path) {
  if (model.dtype.empty()) return "bf16";
  detail::require(model.dtype == "bf16" || model.dtype == "f16", "the dtype in ", path, " is ", model.dtype,
                  "; give the one that the model will run in, as --dtype bf16 or --dtype f16");
  return model.dtype;
}

/// Why cuKiln cannot run a part; empty if it can.
std::string objection_to(const Part& part, const std::vector<Target>& targets) {
  if (!part.objection.empty()) return part.objection;
  for (const Entry& entry : part.entries) {
    for (const Target target : targets) {
      const ops::Support support = ops::check_support(entry.operation, entry.settings, target);
      if (!support.supported) return support.reason;
    }
  }
  return "";
}

struct Listing {
  std::vector<Entry> entries;
  /// The parts that stay on an engine's own code, and why.
  Words left;

  void add(const manifest::Model& model, const std::string& engine, const Deployment& deployment,
           const std::vector<Target>& targets) {
    const std::vector<Part> plain = parts_of(model, parse_engine(engine), {.dtype = deployment.dtype});
    for (const Part& part : parts_of(model, parse_engine(engine), deployment)) {
      const std::string objection = objection_to(part, targets);
      if (objection.empty()) {
        for (const Entry& entry : part.entries) {
          if (!llvm::is_contained(entries, entry)) entries.push_back(entry);
        }
        continue;
      }
      // A part that fails only by an option is a mistake in the command, not a property of the model.
      const bool is_the_models = llvm::any_of(plain, [&](const Part& same) {
        return same.name == part.name && !objection_to(same, targets).empty();
      });
      detail::require(is_the_models, "cuKiln cannot run the ", part.name, " with these options: ", objection);
      left.push_back(concat("the ", part.name, " under ", engine, ": ", objection));
    }
  }
};

std::string entry_line(const Entry& entry) {
  std::string line = concat(R"({"op": ")", entry.operation, "\"");
  for (const auto& [name, value] : entry.settings) {
    const char* quote = llvm::all_of(value, llvm::isDigit) || value == "true" || value == "false" ? "" : "\"";
    line += concat(", \"", name, "\": ", quote, value, quote);
  }
  return line + "}";
}

std::string manifest_text(const std::string& subject, const Words& archs, const std::vector<Entry>& entries) {
  Words lines;
  for (const Entry& entry : entries) lines.push_back(entry_line(entry));
  return concat(kManifestOpening, " for ", subject, "\",\n \"archs\": [\"", llvm::join(archs, "\", \""),
                "\"],\n \"kernels\": [\n  ", llvm::join(lines, ",\n  "), "\n]}\n");
}

int run_manifest(Arguments& arguments) {
  const std::string& config = arguments.required("CONFIG", "", "A model's config.json, or its folder");
  const std::string& output = arguments.required("-o,--output", "FILE", "The manifest to write");
  const Words& named_engines = arguments.list(
      "--engine", "NAME,...",
      "transformers, vllm, sglang or own (default: transformers, or all if an option describes a server)",
      ',');
  const Words& named_archs = arguments.list(
      "--arch", "SM,...", "Architectures (default: the first GPU's, or sm_90a without one)", ',');
  const std::string& dtype =
      arguments.choice("--dtype", "Of the model; auto is the config's", {"auto", "bf16", "f16"});
  const bool& trains = arguments.flag("--training", "Also the backward passes, with f32 weights too");
  const int& ranks = arguments.count("--tensor-parallel", "GPUs that share each layer (default 1)");
  const int& drafts = arguments.count("--drafts", "The most speculative tokens in a step (default none)");
  const int& page_size = arguments.count("--page-size", "Tokens in a page of the cache (default 64)");
  const std::string& cache_dtype = arguments.choice(
      "--cache-dtype", "Of full attention's cache; auto is the model's", {"auto", "bf16", "f16", "e4m3"});
  const std::string& state_dtype = arguments.choice(
      "--state-dtype", "Of linear attention's states; auto is the engine's", {"auto", "f32", "bf16"});
  const std::string& conv_state_dtype =
      arguments.choice("--conv-state-dtype", "Of the convolution's states; auto is the model's",
                       {"auto", "bf16", "f16", "f32"});
  arguments.parse();

  if (drafts > kMostDrafts)
    throw UsageError(concat("--drafts is ", drafts, "; expected at most ", kMostDrafts));
  const Words engines = named_engines.empty() ? default_engines(arguments) : named_engines;
  for (const std::string& engine : engines) parse_engine(engine);
  note_unused_options(arguments, engines);
  std::vector<Target> targets = parse_targets(named_archs);
  if (targets.empty()) targets = {has_gpu() ? devices().front().target : Target::parse("sm_90a")};
  const std::string path = llvm::sys::fs::is_directory(config) ? join_path(config, "config.json") : config;
  const cache::OutputFile file(output, kModelManifest, {path});

  const manifest::Model model = manifest::read_model(path);
  const Deployment deployment{.dtype = dtype == "auto" ? dtype_of(model, path) : dtype,
                              .tensor_parallel = std::max(ranks, 1),
                              .trains = trains,
                              .drafts = drafts,
                              .page_size = page_size > 0 ? page_size : Deployment{}.page_size,
                              .cache_dtype = unless_auto(cache_dtype),
                              .state_dtype = unless_auto(state_dtype),
                              .conv_state_dtype = unless_auto(conv_state_dtype)};
  Listing listing;
  for (const std::string& engine : engines) listing.add(model, engine, deployment, targets);
  detail::require(!listing.entries.empty(), "cuKiln can run no part of this model",
                  listing.left.empty() ? " under " + engines.front() : ", such as " + listing.left.front());

  Words archs;
  for (const Target target : targets) archs.push_back(target.name());
  const std::string subject =
      concat(model.type, " in ", deployment.dtype, " under ", llvm::join(engines, ", "));
  file.write({manifest_text(subject, archs, listing.entries)});
  if (arguments.json()) {
    print_json(json::Object{{"file", json_text(output)},
                            {"model_type", model.type},
                            {"dtype", deployment.dtype},
                            {"engines", json_texts(engines)},
                            {"archs", json_texts(archs)},
                            {"entries", static_cast<std::int64_t>(listing.entries.size())},
                            {"left", json_texts(listing.left)}});
    return exit_success;
  }
  for (const std::string& part : listing.left) print_note("cukiln: left out " + part);
  print_note(concat(listing.entries.size(), " entries for ", subject, ", on ", llvm::join(archs, ", ")));
  return exit_success;
}

const Command manifest_command("manifest", "List every kernel that a model needs, from its config.json",
                               run_manifest);

}  // namespace
}  // namespace cukiln::cli
