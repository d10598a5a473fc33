#pragma once

#include <cukiln/runtime.hpp>
#include <map>
#include <mutex>
#include <optional>

#include "runtime/compiler/job_runner.hpp"
#include "runtime/compiler/request.hpp"
#include "runtime/source/view.hpp"

namespace cukiln::compiler {

struct Compiled {
  cache::Entry entry;
  std::string ptx;
};

/// A fault of the source. It would happen again for as long as these reads hold.
struct SourceError : Error {
  SourceError(const Error& error, std::optional<cache::Reads> its_reads)
      : Error(error), reads(std::move(its_reads)) {}

  /// Empty where they are not all known.
  std::optional<cache::Reads> reads;
};

/// Turns requests into entries. Thread-safe.
class Compiler {
 public:
  /// Looks for nothing and starts nothing until it is used. `options` outlive it.
  explicit Compiler(const RuntimeOptions& options) : options_(options), runner_(options) {}

  /// A request's entry with only the keys and inputs filled in. Opens no library. Throws nvrtc_missing.
  cache::Entry identify(const Request& request);

  /// Compiles one source. `on_view` is shown what the compiler read, whether or not it succeeded.
  Compiled compile(const Request& request, bool want_ptx,
                   const std::function<void(const source::View&)>& on_view = {});

  /// Links the entries of `request.object(0)` and so on.
  cache::Entry link(const Request& request, std::vector<cache::Entry> objects);

  /// The first of an entry's reads that does not hold for the request's templates; nothing when all do.
  std::optional<cache::Difference> first_change(const Request& request,
                                                const std::vector<cache::Reads>& reads, bool is_bundled);

  /// Whether the template's compiler has the target, judged without running it.
  bool knows(const Template::Data& data, Target target);

  /// Of the NVRTC that would compile for `target`.
  CompilerInfo info(std::optional<Target> target);

  /// Ends the compiles in progress, and refuses later ones.
  void cancel() { runner_.cancel(); }

 private:
  const NvrtcInstall& nvrtc(std::optional<Target> target);
  const ToolkitHeaders& toolkit(const Template::Data& data, Target target);
  const ToolkitHeaders& toolkit(const NvrtcInstall& install, const std::vector<std::string>& named);
  const Tool& nvcc();
  const Tool& linker(const Request& request);
  std::string source_root(const Request& request) const;

  const RuntimeOptions& options_;
  JobRunner runner_;
  std::mutex mutex_;
  /// By the target's name.
  std::map<std::string, NvrtcInstall> nvrtcs_;
  std::optional<Tool> nvcc_;
  /// These by the compiler's path.
  std::map<std::string, JobResult> descriptions_;
  std::map<std::string, Tool> linkers_;
  std::map<std::pair<std::string, std::vector<std::string>>, ToolkitHeaders> toolkits_;
};

}  // namespace cukiln::compiler
