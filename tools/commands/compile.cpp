#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Program.h>

#include <cukiln/detail/text.hpp>
#include <cukiln/runtime.hpp>

#include "support/text.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/request_options.hpp"

namespace cukiln::cli {
namespace {

std::string find_disassembler(Runtime& runtime) {
  if (llvm::ErrorOr<std::string> on_path = llvm::sys::findProgramByName("nvdisasm")) return *on_path;
  const std::string libraries = llvm::sys::path::parent_path(runtime.compiler_info().path).str();
  for (const char* place : {"/../bin/nvdisasm", "/../../../bin/nvdisasm"}) {
    if (llvm::sys::fs::can_execute(libraries + place)) return libraries + place;
  }
  throw Error(ErrorCode::io,
              "--emit sass needs NVIDIA's nvdisasm, which is neither on PATH nor beside NVRTC; "
              "conda-forge has it as cuda-nvdisasm");
}

std::string disassemble(const std::string& disassembler, const std::string& cubin) {
  llvm::SmallString<128> input;
  llvm::SmallString<128> output;
  std::error_code error = llvm::sys::fs::createTemporaryFile("cukiln", "cubin", input);
  const llvm::FileRemover remove_input(input);
  if (!error) error = llvm::sys::fs::createTemporaryFile("cukiln", "sass", output);
  const llvm::FileRemover remove_output(output);
  if (error) throw Error(ErrorCode::io, "cannot create a temporary file: " + error.message());
  cache::OutputFile(input.c_str(), compiled_code).write({cubin});
  const int status =
      llvm::sys::ExecuteAndWait(disassembler, {disassembler, "--print-code", "--print-line-info", input}, {},
                                {llvm::StringRef(), output.str(), output.str()});
  const auto text = llvm::MemoryBuffer::getFile(output);
  std::string listing = text ? (*text)->getBuffer().str() : "";
  if (status != 0) throw Error(ErrorCode::io, disassembler + " could not read the cubin", listing);
  return listing;
}

void print_summary(const Binary& binary) {
  const KernelResources& used = binary.resources;
  Table table;
  table.add({"kernel", binary.instantiation});
  table.add({"arch", binary.target.name()});
  table.add({"origin", name_of(binary.origin)});
  table.add({"key", binary.key});
  table.add({"cubin", format_size(binary.cubin.size())});
  table.add({"uses", detail::concat(used.registers, " registers, ", used.static_shared_bytes,
                                    " B static shared memory, ", used.stack_bytes, " B stack, ",
                                    used.spill_store_bytes, " B spilled")});
  table.print();
}

int run_compile(Arguments& arguments) {
  const RequestOptions request(arguments);
  const std::string& output =
      arguments.text("-o,--output", "FILE", "Write the cubin, or what --emit names, to this file");
  const std::string& emit = arguments.choice(
      "--emit", "What to write; text goes to standard output without -o", {"cubin", "ptx", "sass"});
  arguments.parse();

  Runtime runtime;
  const Target target = request.target();
  const Specialization specialization = request.specialization();
  std::optional<cache::OutputFile> file;
  if (!output.empty()) file.emplace(output, compiled_code, request.paths());
  const BinaryPtr binary = runtime.compile(specialization, target);
  // The front end's warnings come before the assembler's report.
  const llvm::StringRef warnings = llvm::StringRef(binary->log).split("ptxas info").first.trim();
  if (binary->origin == Origin::compiled && !warnings.empty()) print_note(warnings);

  const std::string product = emit == "cubin" ? binary->cubin
                              : emit == "ptx" ? runtime.ptx(specialization, target)
                                              : disassemble(find_disassembler(runtime), binary->cubin);
  if (file) file->write({product});
  const bool prints_product = output.empty() && emit != "cubin";
  if (arguments.json()) {
    json::Object report{{"key", binary->key},
                        {"request_key", binary->request_key},
                        {"origin", name_of(binary->origin)},
                        {"kernel", json_text(binary->instantiation)},
                        {"symbol", json_text(binary->symbol)},
                        {"arch", target.name()},
                        {"cubin_bytes", static_cast<std::int64_t>(binary->cubin.size())},
                        {"resources", to_json(binary->resources)},
                        {"log", json_text(binary->log)}};
    if (prints_product) report[emit] = json_text(product);
    print_json(std::move(report));
  } else if (prints_product) {
    print_line(product);
  } else {
    print_summary(*binary);
  }
  return exit_success;
}

const Command compile_command("compile", "Compile one kernel of a template, or find it in the cache",
                              run_compile);

}  // namespace
}  // namespace cukiln::cli
