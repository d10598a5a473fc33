#pragma once

#include <cukiln/target.hpp>
#include <cukiln/template.hpp>

#include "tools/cli/command.hpp"

namespace cukiln::cli {

/// FILE -I -D --option --with --link --compiler: how a command line names a template. Declare it before
/// `parse`.
class SourceOptions {
 public:
  SourceOptions();

  Template read() const;
  /// The files that the command line names.
  std::vector<std::string> paths() const;

 private:
  Text file_;
  TextList include_dirs_;
  TextList defines_;
  TextList options_;
  TextList kernels_;
  TextList link_;
  Option<Compiler> compiler_;
};

/// The same with --kernel and --arch, which makes it one specialisation.
class RequestOptions {
 public:
  RequestOptions();

  Specialization specialization() const { return source_.read().specialize(kernel_.getValue()); }
  /// Without --arch, that of the first GPU, or sm_90a where there is none.
  Target target() const;
  std::vector<std::string> paths() const { return source_.paths(); }

 private:
  SourceOptions source_;
  Text kernel_;
  Text arch_;
};

std::vector<Target> parse_targets(const TextList& names);

}  // namespace cukiln::cli
