#pragma once

#include <cukiln/target.hpp>
#include <cukiln/template.hpp>

#include "tools/cli/command.hpp"

namespace cukiln::cli {

/// FILE -I -D --option --with --link --compiler: how a command line names a template. Declare it before
/// `parse`.
class SourceOptions {
 public:
  explicit SourceOptions(Arguments& arguments);

  Template read() const;
  /// The files that the command line names.
  std::vector<std::string> paths() const;

 private:
  const std::string& file_;
  const Words& include_dirs_;
  const Words& defines_;
  const Words& options_;
  const Words& kernels_;
  const Words& link_;
  const std::string& compiler_;
};

/// The same with --kernel and --arch, which makes it one specialisation.
class RequestOptions {
 public:
  explicit RequestOptions(Arguments& arguments);

  Specialization specialization() const { return source_.read().specialize(kernel_); }
  /// Without --arch, that of the first GPU, or sm_90a where there is none.
  Target target() const;
  std::vector<std::string> paths() const { return source_.paths(); }

 private:
  SourceOptions source_;
  const std::string& kernel_;
  const std::string& arch_;
};

std::vector<Target> parse_targets(const Words& names);

}  // namespace cukiln::cli
