#pragma once

#include <cukiln/target.hpp>
#include <cukiln/template.hpp>

#include "tools/cli/command.hpp"

namespace cukiln::cli {

/// FILE --kernel --arch -I -D --option: how a command line names one specialisation. Declare it before
/// `parse`.
class RequestOptions {
 public:
  RequestOptions();

  Specialization specialization() const;
  /// Without --arch, that of the first GPU, or sm_90a where there is none.
  Target target() const;

 private:
  Text file_;
  Text kernel_;
  Text arch_;
  TextList include_dirs_;
  TextList defines_;
  TextList options_;
};

}  // namespace cukiln::cli
