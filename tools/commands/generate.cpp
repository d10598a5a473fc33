#include <llvm/Support/MemoryBuffer.h>

#include <cukiln/operation/generate.hpp>
#include <cukiln/operation/registry.hpp>
#include <filesystem>

#include "cache/output_file.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"

namespace cukiln::cli {
namespace {

namespace fs = std::filesystem;

constexpr cache::OutputKind kGeneratedKind{"a generated file", [](std::string_view start) {
                                             return start.substr(0, 100).find("Generated from the ") !=
                                                    std::string_view::npos;
                                           }};

/// A file that is up to date keeps its time, so nothing that depends on it is built again.
void write_if_changed(const fs::path& path, const std::string& text) {
  const auto old = llvm::MemoryBuffer::getFile(path.string());
  if (old && (*old)->getBuffer() == text) return;
  fs::create_directories(path.parent_path());
  cache::OutputFile(path, kGeneratedKind).write({text});
}

int run_generate(Arguments& arguments) {
  const Words& wanted = arguments.operands("FAMILY", "The families (default: all)", false);
  const std::string& output =
      arguments.required("-o,--output", "DIR", "The folder that gets include/, python/ and reference/");
  const std::string& library =
      arguments.text("--library", "FILE", "A library of operations, in place of the shipped ones");
  const std::string& folder =
      arguments.required("--include-folder", "FOLDER", "Headers are included as <FOLDER/family.hpp>");
  const std::string& outer = arguments.text("--namespace", "NAME", "A namespace around each family's");
  arguments.parse();

  auto families = kit::families_of(library.empty() ? kit::operations() : kit::load_operations(library));
  for (const std::string& name : wanted)
    kit::require(families.contains(name), "there is no operation of the family '", name, "'");
  if (!wanted.empty())
    std::erase_if(families, [&](const auto& family) { return !llvm::is_contained(wanted, family.first); });
  const fs::path root = fs::absolute(std::string(output));
  const std::string from_python =
      library.empty() ? "" : fs::relative(std::string(library), root / "python").string();
  json::Array written;
  for (const auto& [name, family] : families) {
    const std::pair<fs::path, std::string> files[] = {
        {root / "include" / std::string(folder) / (name + ".hpp"), kit::cpp_header(family, folder, outer)},
        {root / "python" / (name + ".py"), kit::python_module(family, from_python)},
        {root / "python" / (name + ".pyi"), kit::python_stub(family)},
        {root / "reference" / (name + ".md"), kit::reference_page(family)}};
    for (const auto& [path, text] : files) {
      write_if_changed(path, text);
      written.push_back(path.string());
    }
  }
  if (arguments.json()) print_json(json::Object{{"files", std::move(written)}});
  return exit_success;
}

const Command generate_command("generate", "Write the functions and the reference of described operations",
                               run_generate);

}  // namespace
}  // namespace cukiln::cli
