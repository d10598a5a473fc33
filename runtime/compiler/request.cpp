#include "runtime/compiler/request.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/Path.h>

#include "runtime/compiler/elf.hpp"
#include "runtime/source/builtin_headers.hpp"
#include "runtime/source/template_data.hpp"

namespace cukiln {

Request::Request(Specialization wanted, Target for_target, DebugInfo debug_info)
    : specialization(std::move(wanted)), target(for_target), debug(debug_info) {
  key = make_key();
}

cache::Digest Request::make_key() const {
  cache::Hasher hasher;
  hasher.add(is_object() ? "object 2" : "request 2").add(target.name()).add(units());
  for (std::size_t unit = 0; unit < units(); ++unit)
    hasher.add(unit_data(unit).scan.digest).add(static_cast<std::uint64_t>(unit_data(unit).compiler));
  for (const std::vector<std::string>& list : {instantiations(), standard_options()}) {
    hasher.add(list.size());
    for (const std::string& item : list) hasher.add(item);
  }
  return hasher.finish();
}

std::size_t Request::units() const {
  return is_object() ? 1 : 1 + specialization.source().data().link.size();
}

const Template::Data& Request::unit_data(std::size_t unit) const {
  const Template::Data& main = specialization.source().data();
  unit += unit_.value_or(0);
  return unit == 0 ? main : main.link[unit - 1].data();
}

bool Request::needs_link() const {
  if (is_object()) return false;
  return units() > 1 || (data().is_cubin ? compiler::is_relocatable(data().tree.source().text->bytes)
                                         : data().flags.relocatable);
}

Request Request::object(std::size_t unit) const {
  Request part = *this;
  part.unit_ = unit;
  part.key = part.make_key();
  return part;
}

bool Request::is_given() const { return data().is_cubin && !needs_link(); }

bool Request::is_link_time_optimised() const {
  return is_object() && data().compiler == Compiler::nvrtc &&
         specialization.source().data().flags.link_time_optimised;
}

std::vector<std::string> Request::instantiations() const {
  if (unit_.value_or(0) != 0) return {};
  std::vector<std::string> all = data().kernels;
  if (!llvm::is_contained(all, specialization.instantiation()))
    all.insert(all.begin(), specialization.instantiation());
  return all;
}

bool Request::needs_device_types() const {
  return llvm::any_of(instantiations(), [](llvm::StringRef one) { return one.contains("cukiln::"); });
}

std::vector<std::string> Request::user_options() const {
  std::vector<std::string> options;
  for (const std::string& define : data().flags.defines) options.push_back("-D" + define);
  llvm::copy_if(data().flags.options, std::back_inserter(options), std::not_fn(source::asks_for_linking));
  return options;
}

bool Request::has_option(std::string_view long_name, std::string_view short_name) const {
  return llvm::any_of(data().flags.options, [&](const std::string& option) {
    return option.starts_with(long_name) || option.starts_with(short_name);
  });
}

std::vector<std::string> Request::standard_options() const {
  std::vector<std::string> options;
  // The compilers warn of an option that is given twice.
  const auto unless_chosen = [&](const char* option, std::string_view long_name,
                                 std::string_view short_name) {
    if (!has_option(long_name, short_name)) options.emplace_back(option);
  };
  unless_chosen("--std=c++20", "--std", "-std");
  if (data().compiler == Compiler::nvrtc)
    unless_chosen("--device-as-default-execution-space", "--device-as-default", "-default-device");
  if (debug == DebugInfo::lineinfo)
    unless_chosen("--generate-line-info", "--generate-line-info", "-lineinfo");
  if (debug == DebugInfo::device) unless_chosen("--device-debug", "--device-debug", "-G");
  if (is_object()) options.emplace_back("--relocatable-device-code=true");
  if (is_link_time_optimised()) options.emplace_back("--dlink-time-opt");
  return options;
}

std::optional<cache::Digest> Request::format1_key() const {
  const Template::Data& source = data();
  if (source.is_cubin || source.compiler != Compiler::nvrtc || !source.kernels.empty() || is_object() ||
      needs_link() || !source.scan.misleading_construct.empty()) {
    return std::nullopt;
  }
  cache::Hasher hasher;
  hasher.add("request 1").add(source.scan.digest).add(specialization.instantiation()).add(target.name());
  hasher.add(needs_device_types()
                 ? *cache::Digest::from_hex(source::keyed_builtin(source::types_header)->digest)
                 : cache::Digest{});
  for (const std::string& option : standard_options()) hasher.add(option);
  return hasher.finish();
}

bool Request::fits_format1_cubin(std::string_view cubin) const {
  // Those compiles saw each file below this folder, under the name of its part.
  constexpr std::string_view root = "/cukiln/";
  for (std::size_t at = 0; (at = cubin.find(root, at)) != std::string_view::npos; at += root.size()) {
    const llvm::StringRef rest = llvm::StringRef(cubin.substr(at + root.size())).split('\0').first;
    const auto starts_it = [&](const source::Scan::Reached& file) {
      return std::string_view(rest).starts_with(file.part.name);
    };
    if (rest.contains('.') && !rest.contains("types.cuh") && llvm::none_of(data().scan.files, starts_it))
      return false;
  }
  return true;
}

cache::Inputs Request::inputs() const {
  const std::vector<std::string> kernels = instantiations();
  cache::Inputs inputs{.instantiation = kernels.empty() ? "(an object)" : kernels.front(),
                       .target = target.name()};
  for (std::size_t unit = 0; unit < units(); ++unit) {
    const Template::Data& source = unit_data(unit);
    for (const std::string& define : source.flags.defines) inputs.options.push_back("-D" + define);
    for (const std::string& name : source.flags.pre_includes)
      inputs.options.push_back("--pre-include=" +
                               (name.starts_with('/') ? llvm::sys::path::filename(name).str() : name));
    llvm::append_range(inputs.options, source.flags.options);
    for (const source::Scan::Reached& file : source.scan.files) inputs.parts.push_back(file.part);
  }
  llvm::append_range(inputs.options, standard_options());
  for (const std::string& kernel : is_object() ? std::vector<std::string>() : data().kernels)
    inputs.options.push_back("--with=" + kernel);
  return inputs;
}

std::string Request::stored_manifest_entry() const {
  return specialization.has_manifest_entry() && !is_object() ? specialization.manifest_entry() : "";
}

std::string Request::name() const {
  return unit_.value_or(0) != 0 ? data().name : specialization.instantiation();
}

std::string Request::label() const { return name() + " for " + target.name(); }

cache::Digest artifact_key(const cache::Digest& request_key, const cache::Inputs& inputs) {
  return cache::Hasher().add("artifact 1").add(request_key).add(inputs.compiler).add(inputs.toolkit).finish();
}

}  // namespace cukiln
