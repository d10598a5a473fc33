#include "runtime/request.hpp"

#include <algorithm>

#include "runtime/source/template_data.hpp"

namespace cukiln {
namespace {

const cache::Digest& device_types_digest() {
  static const cache::Digest digest = cache::Digest::of(source::builtin_headers().at(source::types_header));
  return digest;
}

}  // namespace

Request::Request(Specialization wanted, Target for_target, DebugInfo debug_info)
    : specialization(std::move(wanted)), target(for_target), debug(debug_info) {
  cache::Hasher hasher;
  hasher.add("request 1").add(specialization.source().data().digest);
  hasher.add(specialization.instantiation()).add(target.name());
  hasher.add(needs_device_types() ? device_types_digest() : cache::Digest{});
  for (const std::string& option : standard_options()) hasher.add(option);
  key = hasher.finish();
}

bool Request::needs_device_types() const {
  return specialization.instantiation().find("cukiln::") != std::string::npos;
}

std::vector<std::string> Request::standard_options() const {
  const std::vector<std::string>& chosen = specialization.source().data().flags.options;
  std::vector<std::string> options;
  // NVRTC warns of an option that is given twice.
  const auto unless_chosen = [&](const char* option, std::string_view long_name,
                                 std::string_view short_name) {
    const auto same = [&](const std::string& other) {
      return other.starts_with(long_name) || other.starts_with(short_name);
    };
    if (std::none_of(chosen.begin(), chosen.end(), same)) options.emplace_back(option);
  };
  unless_chosen("--std=c++20", "--std", "-std");
  unless_chosen("--device-as-default-execution-space", "--device-as-default", "-default-device");
  if (debug == DebugInfo::lineinfo)
    unless_chosen("--generate-line-info", "--generate-line-info", "-lineinfo");
  if (debug == DebugInfo::device) unless_chosen("--device-debug", "--device-debug", "-G");
  return options;
}

cache::Inputs Request::inputs() const {
  const Template::Data& data = specialization.source().data();
  cache::Inputs inputs{.instantiation = specialization.instantiation(), .target = target.name()};
  for (const std::string& define : data.flags.defines) inputs.options.push_back("-D" + define);
  for (const source::Edge& edge : data.pre_includes) {
    inputs.options.push_back("--pre-include=" +
                             (edge.file ? data.files[*edge.file].name : edge.include.name));
  }
  inputs.options.insert(inputs.options.end(), data.flags.options.begin(), data.flags.options.end());
  for (std::string& option : standard_options()) inputs.options.push_back(std::move(option));
  for (const source::File& file : data.files) inputs.parts.push_back({file.name, file.digest});
  const cache::Part types{source::types_header, device_types_digest()};
  if (needs_device_types() &&
      std::find(inputs.parts.begin(), inputs.parts.end(), types) == inputs.parts.end()) {
    inputs.parts.push_back(types);
  }
  return inputs;
}

std::string Request::stored_manifest_entry() const {
  return specialization.has_manifest_entry() ? specialization.manifest_entry() : "";
}

std::string Request::label() const { return specialization.instantiation() + " for " + target.name(); }

cache::Digest artifact_key(const cache::Digest& request_key, const cache::Inputs& inputs) {
  return cache::Hasher().add("artifact 1").add(request_key).add(inputs.compiler).add(inputs.toolkit).finish();
}

}  // namespace cukiln
