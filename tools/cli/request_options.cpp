#include "tools/cli/request_options.hpp"

#include <cukiln/device.hpp>

namespace cukiln::cli {

namespace cl = llvm::cl;

RequestOptions::RequestOptions()
    : file_(cl::Positional, cl::Required, cl::desc("FILE")),
      kernel_("kernel", cl::Required, cl::value_desc("name"),
              cl::desc("The kernel, such as 'scale<float, 128>'")),
      arch_("arch", cl::value_desc("sm"),
            cl::desc("The architecture (default: the first GPU's, or sm_90a without one)")),
      include_dirs_("I", cl::Prefix, cl::value_desc("dir"), cl::desc("A folder of headers")),
      defines_("D", cl::Prefix, cl::value_desc("NAME=VALUE"), cl::desc("A macro")),
      options_("option", cl::value_desc("flag"),
               cl::desc("A further NVRTC option, as in --option=--use_fast_math")) {}

Specialization RequestOptions::specialization() const {
  const auto items = [](const TextList& list) { return std::vector<std::string>(list.begin(), list.end()); };
  const TemplateOptions options{
      .include_dirs = items(include_dirs_), .defines = items(defines_), .options = items(options_)};
  return Template::from_file(file_, options).specialize(kernel_.getValue());
}

Target RequestOptions::target() const {
  if (arch_.getNumOccurrences() > 0) return Target::parse(arch_.getValue());
  return has_gpu() ? devices().front().target : Target::parse("sm_90a");
}

}  // namespace cukiln::cli
