#include "tools/commands/cache/common.hpp"

#include <cukiln/runtime.hpp>

namespace cukiln::cli {
namespace {

template <class Value>
std::optional<Value> quantity_in(const Text& option, Value (*parse)(std::string_view, std::string_view)) {
  if (option.getNumOccurrences() == 0) return std::nullopt;
  try {
    return parse(option.getValue(), "--" + option.ArgStr.str());
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

std::string without_spaces(std::string text) {
  std::erase(text, ' ');
  return text;
}

}  // namespace

CacheFolderOption::CacheFolderOption()
    : dir_("dir", llvm::cl::value_desc("folder"),
           llvm::cl::desc("The cache (default: CUKILN_CACHE_DIR, or the user's)")) {}

std::string CacheFolderOption::dir() const {
  return dir_.getNumOccurrences() > 0 ? dir_.getValue() : *Runtime().options().cache_dir;
}

std::optional<cache::Folder> CacheFolderOption::open() const {
  return cache::Folder::open(cache::FileSystem::real(), dir());
}

EntryFilter::EntryFilter()
    : kernel_("kernel", llvm::cl::value_desc("text"),
              llvm::cl::desc("Only kernels whose instantiation holds this")),
      arch_("arch", llvm::cl::value_desc("sm"), llvm::cl::desc("Only this architecture")) {}

bool EntryFilter::accepts(const cache::Entry& entry) const {
  return (arch_.empty() || entry.inputs.target == arch_) &&
         without_spaces(entry.inputs.instantiation).find(without_spaces(kernel_)) != std::string::npos;
}

std::optional<std::uint64_t> size_in(const Text& option) { return quantity_in(option, cache::parse_size); }
std::optional<std::chrono::seconds> age_in(const Text& option) {
  return quantity_in(option, cache::parse_age);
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
