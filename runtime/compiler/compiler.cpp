#include "runtime/compiler/compiler.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

#include <cukiln/detail/text.hpp>

#include "runtime/compiler/diagnosis.hpp"
#include "runtime/compiler/dump.hpp"
#include "runtime/compiler/elf.hpp"
#include "runtime/compiler/given_cubin.hpp"
#include "runtime/compiler/ptx_variables.hpp"
#include "runtime/compiler/unit.hpp"
#include "support/files.hpp"

namespace cukiln::compiler {
namespace {

bool uses_nvcc(const Template::Data& data) {
  return data.compiler == cukiln::Compiler::nvcc && !data.is_cubin;
}

/// Fills in the entry's kernels. Without PTX, each is taken to reach every variable.
void add_kernels(cache::Entry& entry, const Request& request, const std::vector<std::string>& symbols,
                 std::string_view ptx) {
  const std::vector<std::string> instantiations = request.instantiations();
  for (std::size_t at = 0; at < instantiations.size(); ++at) {
    cache::CompiledKernel kernel{instantiations[at], symbols.at(at)};
    if (!request.is_object()) {
      try {
        kernel.resources = read_resources(entry.cubin, kernel.symbol);
      } catch (const Error& error) {
        detail::fail(ErrorCode::unknown_kernel, "'", kernel.instantiation, "' in ", request.data().name,
                     " is not a __global__ function with a body: ", error.what());
      }
      read_spills(entry.log, kernel.symbol, kernel.resources);
      kernel.variables =
          ptx.empty() ? uninitialised_variables(entry.cubin) : variables_reached(ptx, kernel.symbol);
    }
    if (at != 0) {
      entry.further_kernels.push_back(std::move(kernel));
      continue;
    }
    entry.symbol = std::move(kernel.symbol);
    entry.resources = std::move(kernel.resources);
    entry.variables = std::move(kernel.variables);
  }
}

cache::Entry given_entry(cache::Entry entry, const Request& request) {
  const Template::Data& data = request.data();
  entry.cubin = data.tree.source().text->bytes;
  entry.reads.emplace_back();
  std::vector<std::string> symbols;
  try {
    check_given_target(request);
    for (const std::string& name : request.instantiations())
      symbols.push_back(symbol_in_given_cubin(data, name));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_file) throw;
    detail::fail(error.code(), "cannot use '", data.name, "': ", error.what());
  }
  detail::require(!request.is_object() || is_relocatable(entry.cubin), "'", data.name,
                  "' cannot be linked; compile it with -rdc=true");
  add_kernels(entry, request, symbols, {});
  return entry;
}

/// Under link-time optimisation the linker generates the code, so it needs the options that shape it.
std::vector<std::string> link_options(const Request& request) {
  std::vector<std::string> options{"-arch=" + request.target.name()};
  if (request.debug != DebugInfo::none)
    options.emplace_back(request.debug == DebugInfo::device ? "-g" : "-lineinfo");
  const source::Flags& flags = request.data().flags;
  if (!flags.link_time_optimised) return options;
  options.insert(options.end(), {"-lto", "-Xptxas=-v"});
  for (const llvm::StringRef option : flags.options) {
    const auto [name, value] = option.ltrim('-').split('=');
    if (name == "use_fast_math")
      options.insert(options.end(), {"-ftz=1", "-prec-div=0", "-prec-sqrt=0", "-fma=1"});
    if (name == "maxrregcount") options.push_back("-maxrregcount=" + value.str());
    if (name == "ftz" || name == "prec-div" || name == "prec-sqrt" || name == "fmad")
      options.push_back(
          detail::concat("-", name == "fmad" ? "fma" : name.str(), value == "true" ? "=1" : "=0"));
  }
  return options;
}

template <class Map, class Make>
const typename Map::mapped_type& remembered(std::mutex& mutex, Map& map, const typename Map::key_type& key,
                                            Make make) {
  std::unique_lock lock(mutex);
  if (const auto known = map.find(key); known != map.end()) return known->second;
  lock.unlock();
  auto made = make();
  lock.lock();
  return map.emplace(key, std::move(made)).first->second;
}

}  // namespace

const NvrtcInstall& Compiler::nvrtc(std::optional<Target> target) {
  return remembered(mutex_, nvrtcs_, target ? target->name() : "",
                    [&] { return find_nvrtc(*options_.nvrtc, target); });
}

const Tool& Compiler::nvcc() {
  const std::lock_guard lock(mutex_);
  if (!nvcc_) nvcc_ = find_nvcc(*options_.nvcc);
  return *nvcc_;
}

const Tool& Compiler::linker(const Request& request) {
  Tool nearest;
  for (std::size_t unit = 0; unit < request.units() && nearest.path.empty(); ++unit) {
    const Template::Data& data = request.unit_data(unit);
    if (uses_nvcc(data)) {
      nearest = nvcc();
    } else if (!data.is_cubin) {
      nearest = {nvrtc(request.target).path, nvrtc(request.target).version};
    }
  }
  return remembered(mutex_, linkers_, nearest.path,
                    [&] { return find_linker(nearest.path, nearest.version); });
}

const ToolkitHeaders& Compiler::toolkit(const NvrtcInstall& install, const std::vector<std::string>& named) {
  return remembered(mutex_, toolkits_, {install.path, named},
                    [&] { return find_toolkit_headers(install, named); });
}

const ToolkitHeaders& Compiler::toolkit(const Template::Data& data, Target target) {
  // nvcc finds its own.
  static const auto* const none = new ToolkitHeaders;
  if (uses_nvcc(data) || data.is_cubin) return *none;
  std::vector<std::string> named;
  for (const source::FileTree::Folder& folder : data.tree.folders()) {
    if (folder.is_mixed) named.push_back(folder.path);
  }
  return toolkit(nvrtc(target), named);
}

bool Compiler::knows(const Template::Data& data, Target target) {
  return data.is_cubin || compiler::knows(uses_nvcc(data) ? nvcc().version : nvrtc(target).version, target);
}

std::string Compiler::source_root(const Request& request) const {
  const bool points_at_dump = request.debug != DebugInfo::none && !options_.dump_dir->empty();
  return points_at_dump ? Dump(*options_.dump_dir, request).source_folder() : virtual_root;
}

cache::Entry Compiler::identify(const Request& request) {
  cache::Entry entry{.request_key = request.key,
                     .inputs = request.inputs(),
                     .manifest_entry = request.stored_manifest_entry()};
  std::string& built_by = entry.inputs.compiler;
  for (std::size_t unit = 0; unit < request.units(); ++unit) {
    const Template::Data& data = request.unit_data(unit);
    const std::string name =
        data.is_cubin ? "built elsewhere"
                      : (uses_nvcc(data) ? nvcc().description : nvrtc(request.target).description());
    if (built_by.find(name) == std::string::npos) built_by += (built_by.empty() ? "" : ", ") + name;
    if (data.scan.is_open && entry.inputs.toolkit.empty())
      entry.inputs.toolkit = toolkit(data, request.target).version;
  }
  if (request.needs_link()) built_by += ", " + linker(request).description;
  // Line information that points into one dump folder must not be served to a user of another.
  if (source_root(request) != virtual_root) built_by += ", line information for " + *options_.dump_dir;
  entry.key = artifact_key(request.key, entry.inputs);
  return entry;
}

Compiled Compiler::compile(const Request& request, bool want_ptx,
                           const std::function<void(const source::View&)>& on_view) {
  const Template::Data& data = request.data();
  if (data.is_cubin) return {given_entry(identify(request), request)};

  const ToolkitHeaders& headers = toolkit(data, request.target);
  source::View view(data, headers.folders);
  UnitResult result;
  std::string name;
  if (uses_nvcc(data)) {
    result = compile_with_nvcc(runner_, nvcc(), request, view);
    name = "nvcc at " + nvcc().path;
  } else {
    const NvrtcInstall& install = nvrtc(request.target);
    result = compile_with_nvrtc(runner_, install, request, view, source_root(request), want_ptx);
    check_library(result, install);
    name = detail::concat("NVRTC ", cuda_version_text(result.version), " at ", install.path);
  }
  if (on_view) on_view(view);

  cache::Entry entry = identify(request);
  try {
    if (result.status != JobResult::Status::ok) throw diagnose(request, result, view, name, headers.release);
    if (result.product.empty())
      throw Error(ErrorCode::compile_failed,
                  "the compiler made no cubin of " + request.label() + "; check its options", result.log);
    entry.log = portable_log(result, view);
    entry.cubin = std::move(result.product);
    add_kernels(entry, request, result.symbols, result.ptx);
  } catch (const Error& error) {
    // Such a log is of a fault in NVRTC, as when it ran out of memory.
    if (error.log().find("NVRTC_ERROR") != std::string::npos) throw;
    // The source's name is in the message.
    throw SourceError(error,
                      result.vouched ? std::optional(view.reads(data.tree.source_name())) : std::nullopt);
  }
  entry.cuda_version = result.version;
  // The strings of link-time code cannot be searched for the source's name.
  entry.reads = {view.reads(request.is_link_time_optimised() ? data.tree.source_name() : entry.cubin)};
  entry.vouched = result.vouched;
  return {std::move(entry), std::move(result.ptx)};
}

cache::Entry Compiler::link(const Request& request, std::vector<cache::Entry> objects) {
  cache::Entry entry = identify(request);
  const Tool& tool = linker(request);
  Job job{
      .kind = Job::Kind::link, .label = request.name(), .name = tool.path, .options = link_options(request)};
  for (cache::Entry& object : objects) {
    job.inputs.push_back(std::move(object.cubin));
    entry.reads.push_back(std::move(object.reads.at(0)));
    entry.log += object.log;
    entry.vouched &= object.vouched;
    entry.cuda_version = std::max(entry.cuda_version, object.cuda_version);
  }
  JobResult result = runner_.run({}, job);
  // Launches from a kernel, and its other calls of the runtime API, are in this library.
  const std::string device_runtime = parent_path(tool.path) + "/libcudadevrt.a";
  const llvm::StringRef log = result.log;
  if ((log.contains("to '__cuda") || log.contains("to 'cuda")) && !real_path(device_runtime).empty()) {
    job.inputs.push_back(read_bytes(device_runtime, cache::max_entry_bytes, "the device runtime"));
    result = runner_.run({}, job);
  }
  if (result.status == JobResult::Status::no_library)
    detail::fail(ErrorCode::nvrtc_missing, "nvJitLink at ", tool.path, " cannot be used: ", result.log);
  if (result.status != JobResult::Status::ok)
    throw SourceError(diagnose_link(request, result.log), std::nullopt);

  entry.cubin = std::move(result.product);
  entry.log += result.log;
  std::vector<std::string> symbols{objects.front().symbol};
  for (const cache::CompiledKernel& kernel : objects.front().further_kernels)
    symbols.push_back(kernel.symbol);
  add_kernels(entry, request, symbols, {});
  return entry;
}

std::optional<cache::Difference> Compiler::first_change(const Request& request,
                                                        const std::vector<cache::Reads>& reads,
                                                        bool is_bundled) {
  if (reads.size() != request.units())
    return cache::Difference{"linked sources", "", std::to_string(reads.size()),
                             std::to_string(request.units())};
  for (std::size_t unit = 0; unit < reads.size(); ++unit) {
    const Template::Data& data = request.unit_data(unit);
    source::ToolkitFolders folders;
    if (!is_bundled) folders = [&]() -> auto& {
        return toolkit(data, request.target).folders;
      };
    if (auto change = source::first_change(data, reads[unit], folders)) return change;
  }
  return std::nullopt;
}

CompilerInfo Compiler::info(std::optional<Target> target) {
  const NvrtcInstall& install = nvrtc(target);
  const JobResult& about = remembered(mutex_, descriptions_, install.path, [&] {
    JobResult result = runner_.run(install, {});
    check_library(result, install);
    return result;
  });
  return {install.path, about.version, install.build_id, about.architectures, toolkit(install, {}).folders};
}

}  // namespace cukiln::compiler
