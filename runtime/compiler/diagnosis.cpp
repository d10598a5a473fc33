#include "runtime/compiler/diagnosis.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Demangle/Demangle.h>
#include <llvm/Support/Regex.h>

#include <cstdio>
#include <cukiln/detail/text.hpp>
#include <set>

#include "support/files.hpp"

namespace cukiln::compiler {
namespace {

using detail::concat;
using llvm::StringRef;
using source::Spot;

bool is_in_identifier(char c) { return llvm::isAlnum(c) || c == '_'; }

/// Replaces each path that the compiler was given by what `rename` makes of its spot.
std::string renamed(const UnitResult& result, const source::View& view,
                    llvm::function_ref<std::string(const Spot&)> rename) {
  const std::string prefix = result.root + "/";
  StringRef log = result.log;
  if (!log.contains(prefix)) return result.log;
  std::map<std::string, Spot, std::greater<>> longest_first;
  const Spot main{source::Place::source, 0, view.data().tree.source_name()};
  longest_first.emplace(prefix + source::path_of(main), main);
  for (const auto& [spot, file] : view.seen()) {
    if (file) longest_first.emplace(prefix + source::path_of(spot), spot);
  }
  std::string text;
  for (std::size_t at = log.find(prefix); at != StringRef::npos; at = log.find(prefix)) {
    const bool starts_path = at == 0 || StringRef("\n \"<").contains(log[at - 1]);
    text += log.take_front(at);
    log = log.drop_front(at);
    const auto known = llvm::find_if(
        longest_first, [&](const auto& one) { return std::string_view(log).starts_with(one.first); });
    const bool is_path = starts_path && known != longest_first.end();
    text += is_path ? rename(known->second) : prefix;
    log = log.drop_front(is_path ? known->first.size() : prefix.size());
  }
  return text.append(log.begin(), log.end());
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

std::string demangled(StringRef text) {
  std::string result;
  for (std::size_t at = text.find("'_Z"); at != StringRef::npos; at = text.find("'_Z")) {
    const StringRef symbol = text.drop_front(at + 1).take_while(is_in_identifier);
    result += concat(text.take_front(at + 1).str(), llvm::demangle(symbol.str()));
    text = text.drop_front(at + 1 + symbol.size());
  }
  return result + text.str();
}

/// "scale" for "ns::scale<float>" and for "void ns::scale<float>(float*)".
StringRef bare_name(StringRef name) {
  const StringRef head = name.take_front(name.find_first_of("<(")).rtrim();
  return head.substr(head.find_last_of(" :") + 1);
}

std::string place_in(const source::File& file, const Template::Data& data, StringRef rest) {
  const StringRef before(file.text->bytes.data(), rest.data() - file.text->bytes.data());
  return concat(file.identity == data.tree.source().identity ? data.name : file.path, "(",
                before.count('\n') + 1, ")");
}

std::vector<const source::File*> users_files(const source::View& view) {
  std::vector<const source::File*> files{&view.data().tree.source()};
  std::set<std::string> identities{files.front()->identity};
  for (const auto& [spot, file] : view.seen()) {
    if (file && source::owner_of(view.data(), spot) != source::Owner::toolkit &&
        identities.insert(file->identity).second)
      files.push_back(&*file);
  }
  return files;
}

/// The names after __global__, each with its file and line, as a hint.
std::multimap<std::string, std::string> declared_kernels(const source::View& view) {
  std::multimap<std::string, std::string> kernels;
  for (const source::File* file : users_files(view)) {
    for (StringRef rest = file->text->bytes; !(rest = rest.split("__global__").second).empty();) {
      // The name is the first word before a bracket at the outermost level that is not an attribute's.
      const StringRef declaration = rest.take_front(400).split('#').first;
      int depth = 0;
      for (std::size_t at = 0; at < declaration.size(); ++at) {
        if (declaration[at] == ')') --depth;
        if (declaration[at] != '(' || depth++ != 0) continue;
        const StringRef head = declaration.take_front(at).rtrim();
        const StringRef name = head.substr(head.find_last_of(" \t\n)") + 1);
        if (name.empty() || name.take_front(2) == "__" || name.contains("LAUNCH_BOUNDS")) continue;
        kernels.emplace(name, place_in(*file, view.data(), name));
        break;
      }
    }
  }
  return kernels;
}

/// "file(line): " for the first place where a function's name stands before a bracket; empty without one.
std::string first_mention(StringRef name, const Template::Data& data) {
  for (const source::Scan::Reached& reached : data.scan.files) {
    if (!reached.file.text || data.is_cubin || name.empty()) continue;
    const StringRef text = reached.file.text->bytes;
    for (std::size_t at = text.find(name); at != StringRef::npos; at = text.find(name, at + 1)) {
      if ((at == 0 || !is_in_identifier(text[at - 1])) &&
          text.drop_front(at + name.size()).ltrim().take_front() == "(")
        return place_in(reached.file, data, text.drop_front(at)) + ": ";
    }
  }
  return {};
}

/// An error of ptxas or the linker names a function and no place.
std::string placed(const std::string& cause, const Request& request) {
  const std::string readable = demangled(cause);
  const StringRef function = bare_name(StringRef(readable).split('\'').second.split('\'').first);
  std::string place = first_mention(function, request.data());
  for (const Template& other : request.data().link) {
    if (place.empty()) place = first_mention(function, other.data());
  }
  return place + readable;
}

Error unknown_kernel(const Request& request, const source::View& view, StringRef cause,
                     const std::string& log) {
  const bool is_overloaded = cause.contains("overloaded function");
  std::vector<std::string> candidates;
  for (const auto& [name, place] : declared_kernels(view)) {
    if (!is_overloaded || cause.contains(name + "\"")) candidates.push_back(concat(name, " at ", place));
  }
  const std::string wanted = llvm::join(request.instantiations(), "', '");
  const std::string reason = cause.split("error: ").second.str();
  if (is_overloaded) {
    return {
        ErrorCode::unknown_kernel,
        concat("'", wanted, "' is overloaded in ", view.data().name, " (", reason, "); its candidates are ",
               llvm::join(candidates, ", "), ". Choose one by a cast, as in (void(*)(float*, int))name"),
        log};
  }
  return {ErrorCode::unknown_kernel,
          concat(view.data().name, " has no kernel '", wanted, "' (", reason, "); ",
                 candidates.empty() ? "it defines no __global__ function"
                                    : "its kernels are " + llvm::join(candidates, ", ")),
          log};
}

std::string advice_for(const std::string& cause, const std::string& log, const UnitResult& result,
                       const source::View& view, int headers) {
  const StringRef text = cause;
  if (text.contains("open source file") || text.contains("No such file"))
    return "; " + where_it_searched(view);
  if (text.contains("too much shared data")) {
    return "; use less static shared memory, or declare it `extern __shared__` and give its size at launch "
           "as shared_bytes";
  }
  if (text.contains("Unresolved extern function"))
    return "; define it, or add the source that does to the template's `link`";
  const auto is_toolkits = [&](const auto& one) {
    return one.second && one.first.place != source::Place::builtin &&
           view.data().tree.owner_of(one.first) == source::Owner::toolkit;
  };
  std::string advice;
  if (headers != 0 && headers != result.version && llvm::any_of(view.seen(), is_toolkits)) {
    advice = concat("; the toolkit's headers are those of CUDA ", cuda_version_text(headers),
                    " but NVRTC is ", cuda_version_text(result.version),
                    ", so install the headers of that release beside it (the wheel's extras, cukiln[cu12] "
                    "and cukiln[cu13], have them)");
  }
  if (view.data().compiler == cukiln::Compiler::nvrtc && shows_host_code(log)) {
    advice +=
        "; the source has host code, which NVRTC cannot compile: choose nvcc for this template (compiler = "
        "nvcc, or --compiler nvcc), or leave that code out with #ifndef __CUDACC_RTC__";
  }
  return advice;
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

bool shows_host_code(std::string log) {
  // These are named like the host's runtime API, but are device functions.
  const llvm::Regex dependent_launch("cuda(GridDependency|TriggerProgrammatic)");
  while (dependent_launch.match(log)) log = dependent_launch.sub("", log);
  return llvm::Regex(
             "marked as a __host__|host variables|host functions|kernel launch (from|could not)|exception "
             "handling|"
             "\"std\" has no member "
             "\"(c(out|err)|endl|[a-z]*(string|stream|vector|map|set|mutex|thread|error|exception|_ptr|"
             "argument))\"|"
             "identifier "
             "\"(cuda[A-Z][A-Za-z]+|cu[A-Z][A-Za-z]+|f(printf|open|flush)|std(err|out)|FILE|exit|getenv)\" "
             "is undefined")
      .match(log);
}

std::string where_it_searched(const source::View& view) {
  const source::FileTree& tree = view.data().tree;
  std::vector<std::string> folders;
  if (tree.source().on_disk) folders.push_back(parent_path(tree.source().path));
  if (!tree.memory().empty()) folders.emplace_back("the headers in memory");
  for (const source::FileTree::Folder& folder : tree.folders()) folders.push_back(folder.path);
  folders.emplace_back("the built-in headers");
  llvm::append_range(folders, view.toolkit_folders());
  const bool lacks_toolkit =
      view.toolkit_folders().empty() && view.data().compiler == cukiln::Compiler::nvrtc;
  return concat(
      "it is in none of ", llvm::join(folders, ", "), ". Add its folder to the template's include folders",
      lacks_toolkit
          ? ". No CUDA headers were found: the wheel's extras, cukiln[cu12] and cukiln[cu13], have them"
          : "");
}

Error diagnose(const Request& request, const UnitResult& result, const source::View& view,
               const std::string& compiler, int headers) {
  const std::string log = renamed(result, view, [&](const Spot& spot) { return view.real_path_of(spot); });
  const std::string cause = first_error(log);
  if ((result.status == JobResult::Status::bad_option && StringRef(cause).contains("--gpu-architecture")) ||
      StringRef(cause).contains("Unsupported gpu architecture")) {
    std::string known;
    for (const int sm : result.architectures)
      known += concat(known.empty() ? " compiles for sm_" : ", sm_", sm);
    return {ErrorCode::unsupported_target,
            concat("unsupported architecture ", request.target.name(), ": ", compiler,
                   known.empty() ? " lacks it" : known,
                   ". For a newer GPU, set CUKILN_NVRTC or CUKILN_NVCC to a newer compiler"),
            log};
  }
  if (cause.starts_with(instantiation_place)) return unknown_kernel(request, view, cause, log);
  return {ErrorCode::compile_failed,
          concat("cannot compile ", request.label(), ": ",
                 cause.starts_with("ptxas") ? placed(cause, request) : cause,
                 advice_for(cause, log, result, view, headers)),
          log};
}

Error diagnose_link(const Request& request, const std::string& log) {
  const std::vector<std::string> lines = split_list(log, '\n');
  const auto naming = llvm::find_if(lines, [](StringRef line) {
    return line.contains("Undefined reference") || line.contains("Unresolved extern");
  });
  return {ErrorCode::compile_failed,
          concat("cannot link ", request.label(), ": ",
                 placed(naming != lines.end() ? *naming : first_error(log), request),
                 naming != lines.end() ? "; define it, or add the source that does to the template's `link`"
                                       : ""),
          demangled(log)};
}

std::string portable_log(const UnitResult& result, const source::View& view) {
  return renamed(result, view, [](const Spot& spot) { return spot.name; });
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
