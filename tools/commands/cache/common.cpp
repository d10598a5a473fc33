#include "tools/commands/cache/common.hpp"

#include <cukiln/runtime.hpp>

namespace cukiln::cli {
namespace {

template <class Value>
std::optional<Value> quantity_in(const Arguments& arguments, const char* name,
                                 Value (*parse)(std::string_view, std::string_view)) {
  const std::optional<std::string> text = arguments.given(name);
  if (!text) return std::nullopt;
  try {
    return parse(*text, name);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

std::string without_spaces(std::string text) {
  std::erase(text, ' ');
  return text;
}

}  // namespace

CacheFolderOption::CacheFolderOption(Arguments& arguments) : arguments_(arguments) {
  arguments.text("--dir", "FOLDER", "The cache (default: CUKILN_CACHE_DIR, or the user's)");
}

std::string CacheFolderOption::dir() const {
  const std::optional<std::string> given = arguments_.given("--dir");
  return given ? *given : *Runtime().options().cache_dir;
}

std::optional<cache::Folder> CacheFolderOption::open() const {
  return cache::Folder::open(cache::FileSystem::real(), dir());
}

EntryFilter::EntryFilter(Arguments& arguments)
    : kernel_(arguments.text("--kernel", "TEXT", "Only kernels whose instantiation holds this")),
      arch_(arguments.text("--arch", "SM", "Only this architecture")) {}

bool EntryFilter::accepts(const cache::Entry& entry) const {
  return (arch_.empty() || entry.inputs.target == arch_) &&
         without_spaces(entry.inputs.instantiation).find(without_spaces(kernel_)) != std::string::npos;
}

std::optional<std::uint64_t> size_in(const Arguments& arguments, const char* name) {
  return quantity_in(arguments, name, parse_size);
}
std::optional<std::chrono::seconds> age_in(const Arguments& arguments, const char* name) {
  return quantity_in(arguments, name, parse_age);
}

void print_json_list(const json::Object& summary, const char* name, std::size_t count,
                     llvm::function_ref<json::Object(std::size_t)> item) {
  json::OStream stream(llvm::outs(), /*IndentSize=*/2);
  stream.object([&] {
    for (const auto& member : summary) stream.attribute(member.first, member.second);
    stream.attributeArray(name, [&] {
      for (std::size_t index = 0; index < count; ++index) stream.value(item(index));
    });
  });
  llvm::outs() << '\n';
}

}  // namespace cukiln::cli
