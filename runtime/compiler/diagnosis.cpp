#include "runtime/compiler/diagnosis.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <cstdio>
#include <cukiln/detail/text.hpp>
#include <set>

#include "runtime/compiler/make_job.hpp"
#include "runtime/files.hpp"
#include "runtime/source/template_data.hpp"

namespace cukiln::compiler {
namespace {

using detail::concat;
using llvm::StringRef;

/// Where NVRTC places the errors of an instantiation, as opposed to those of a source.
constexpr std::string_view instantiation_place = "__nv_name_map";

/// A remark runs from its first line to the next empty one.
std::string without_own_remarks(std::string log) {
  for (std::size_t at = 0; (at = log.find(macro_include_marker, at)) != std::string::npos;) {
    const std::size_t end = log.find("\n\n", at);
    at = log.rfind('\n', at) + 1;
    log.erase(at, end == std::string::npos ? end : end + 2 - at);
  }
  return log;
}

/// Replaces each path below `root` by what `rename` makes of the rest of it.
std::string renamed(StringRef log, const std::string& root,
                    llvm::function_ref<std::string(StringRef&)> rename) {
  const std::string prefix = root + "/";
  std::string result;
  for (std::size_t at = log.find(prefix); at != StringRef::npos; at = log.find(prefix)) {
    const bool starts_path = at == 0 || StringRef("\n \"<").contains(log[at - 1]);
    result += log.take_front(at);
    log = log.drop_front(at + prefix.size());
    result += starts_path ? rename(log) : prefix;
  }
  return result.append(log.begin(), log.end());
}

std::string log_for_user(const Template::Data& data, const std::string& log, const std::string& root) {
  return renamed(without_own_remarks(log), root, [&](StringRef& rest) {
    const source::File* best = nullptr;
    for (const source::File& file : data.files) {
      if (rest.take_front(file.name.size()) == file.name &&
          (best == nullptr || file.name.size() > best->name.size())) {
        best = &file;
      }
    }
    if (best == nullptr) return std::string();
    rest = rest.drop_front(best->name.size());
    return best == data.files.data() ? data.name : best->location.path;
  });
}

std::string first_error(const std::string& log) {
  const std::vector<std::string> lines = split_list(log, '\n');
  for (const char* mark : {"error:", "error #", "error  ", "fatal"}) {
    for (const std::string& line : lines) {
      if (line.find(mark) != std::string::npos && line.front() != ' ') return line;
    }
  }
  return lines.empty() ? "the compiler gave no reason" : lines.front();
}

/// The names after __global__, as a hint.
std::set<std::string> kernel_names(const Template::Data& data) {
  std::set<std::string> names;
  for (const source::File& file : data.files) {
    for (StringRef rest = file.text; !(rest = rest.split("__global__").second).empty();) {
      // The name is the first word before a bracket at the outermost level that is not an attribute's.
      const StringRef declaration = rest.take_front(400);
      int depth = 0;
      for (std::size_t at = 0; at < declaration.size(); ++at) {
        if (declaration[at] == ')') --depth;
        if (declaration[at] != '(' || depth++ != 0) continue;
        const StringRef head = declaration.take_front(at).rtrim();
        const StringRef name = head.substr(head.find_last_of(" \t\n)") + 1);
        if (name.empty() || name.take_front(2) == "__") continue;
        names.insert(name.str());
        break;
      }
    }
  }
  return names;
}

/// NVRTC must not have taken a macro-named include from anywhere but the files in the key and the toolkit.
void check_macro_includes(const Template::Data& data, const std::string& log, const std::string& root) {
  const source::SearchPath search{{&data.header_names}, data.flags.include_dirs, data.folders};
  const std::map<std::string, std::size_t> supplied = files_by_spelling(data);
  for (StringRef rest = log;
       !(rest = rest.split(concat("message: \"", macro_include_marker)).second).empty();) {
    StringRef line = rest.split('\n').first;
    std::size_t includer = 0;
    if (line.consumeInteger(10, includer) || includer >= data.files.size()) continue;
    const source::Include include{
        .form = line.contains('<') ? source::Include::Form::angled : source::Include::Form::quoted,
        .name = line.trim(" \"\\<>").str()};
    const std::optional<source::Location> meant = search.find(data.files[includer].location, include);
    if (!meant || meant->kind == source::Location::Kind::builtin) continue;
    const auto given = supplied.find(include.name);
    if (given != supplied.end() && data.files[given->second].location.identity == meant->identity) continue;
    throw Error(ErrorCode::compile_failed,
                concat(data.files[includer].location.path, " includes '", include.name,
                       "' through a macro, so the include scan cannot see ", meant->path,
                       " and the cache could not notice its edits. Name it in a plain #include too; one "
                       "under #if 0 will do"),
                log_for_user(data, log, root));
  }
}

}  // namespace

void check_library(const JobResult& result, const NvrtcInstall& nvrtc) {
  if (result.status == JobResult::Status::no_library) {
    detail::fail(ErrorCode::nvrtc_missing, "NVRTC at ", nvrtc.path,
                 " cannot be used: ", first_error(result.log),
                 ". Install NVRTC 12.8 or later with its libnvrtc-builtins beside it, or set CUKILN_NVRTC");
  }
  if (result.version < oldest_nvrtc) {
    detail::fail(ErrorCode::nvrtc_missing, "NVRTC at ", nvrtc.path, " is version ",
                 cuda_version_text(result.version), "; cuKiln needs ", cuda_version_text(oldest_nvrtc),
                 " or later");
  }
}

void check_result(const Request& request, const JobResult& result, const std::string& root,
                  const NvrtcInstall& nvrtc) {
  check_library(result, nvrtc);
  const Template::Data& data = request.specialization.source().data();
  if (data.has_macro_includes) check_macro_includes(data, result.log, root);
  if (result.status == JobResult::Status::ok) return;

  const std::string log = log_for_user(data, result.log, root);
  const std::string cause = first_error(log);
  if (result.status == JobResult::Status::bad_option && StringRef(cause).contains("--gpu-architecture")) {
    std::string known;
    for (const int sm : result.architectures) known += concat(known.empty() ? "sm_" : ", sm_", sm);
    throw Error(ErrorCode::unsupported_target,
                concat("unsupported architecture ", request.target.name(), ": NVRTC ",
                       cuda_version_text(result.version), " at ", nvrtc.path, " compiles for ", known,
                       ". For a newer GPU, set CUKILN_NVRTC to a newer NVRTC"),
                log);
  }
  if (cause.starts_with(instantiation_place)) {
    const std::set<std::string> names = kernel_names(data);
    throw Error(ErrorCode::unknown_kernel,
                concat(data.name, " has no kernel '", request.specialization.instantiation(), "' (",
                       StringRef(cause).split("error: ").second.str(), "); ",
                       names.empty() ? "it defines no __global__ function"
                                     : "its kernels are " + llvm::join(names, ", ")),
                log);
  }
  const bool lacks_header = StringRef(cause).contains("open source file");
  throw Error(
      ErrorCode::compile_failed,
      concat("cannot compile ", request.label(), ": ", cause,
             lacks_header ? "; it is in none of the template's include folders or the CUDA toolkit's" : ""),
      log);
}

std::string portable_log(const std::string& log, const std::string& root) {
  return renamed(without_own_remarks(log), root, [](StringRef&) { return std::string(); });
}

void read_spills(std::string_view log, const std::string& symbol, KernelResources& resources) {
  const std::string entry = "Compiling entry function '";
  const StringRef section = StringRef(log).split(entry + symbol + "'").second.split(entry).first;
  for (const std::string& line : split_list(section, '\n')) {
    int stores = 0;
    int loads = 0;
    const std::string counts = StringRef(line).split("stack frame,").second.str();
    if (std::sscanf(counts.c_str(), "%d bytes spill stores, %d bytes spill loads", &stores, &loads) == 2) {
      resources.spill_store_bytes += stores;
      resources.spill_load_bytes += loads;
    }
  }
}

}  // namespace cukiln::compiler
