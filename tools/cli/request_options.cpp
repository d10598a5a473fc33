#include "tools/cli/request_options.hpp"

#include <cukiln/device.hpp>

#include "runtime/source/template_data.hpp"

namespace cukiln::cli {

namespace cl = llvm::cl;

SourceOptions::SourceOptions()
    : file_(cl::Positional, cl::Required, cl::desc("FILE")),
      include_dirs_("I", cl::Prefix, cl::value_desc("dir"), cl::desc("A folder of headers")),
      defines_("D", cl::Prefix, cl::value_desc("NAME=VALUE"), cl::desc("A macro")),
      options_("option", cl::value_desc("flag"),
               cl::desc("A further option of the compiler, as in --option=--use_fast_math")),
      kernels_("with", cl::value_desc("kernel"),
               cl::desc("An instantiation to compile together with the others")),
      link_(
          "link", cl::value_desc("file"),
          cl::desc(
              "A source or relocatable cubin to link; a source gets the same folders, defines and options")),
      compiler_("compiler", cl::desc("The compiler"), cl::init(Compiler::nvrtc),
                cl::values(clEnumValN(Compiler::nvrtc, "nvrtc", "NVRTC (default)"),
                           clEnumValN(Compiler::nvcc, "nvcc", "nvcc, for a file that has host code too"))) {}

Template SourceOptions::read() const {
  const auto items = [](const TextList& list) { return std::vector<std::string>(list.begin(), list.end()); };
  const TemplateOptions shared{.include_dirs = items(include_dirs_),
                               .defines = items(defines_),
                               .options = items(options_),
                               .compiler = compiler_};
  TemplateOptions options = shared;
  options.kernels = items(kernels_);
  for (const std::string& path : link_) {
    const Template alone = Template::from_file(path);
    options.link.push_back(alone.data().is_cubin ? alone : Template::from_file(path, shared));
  }
  return Template::from_file(file_, options);
}

std::vector<std::string> SourceOptions::paths() const {
  std::vector<std::string> all(link_.begin(), link_.end());
  all.push_back(file_);
  return all;
}

RequestOptions::RequestOptions()
    : kernel_("kernel", cl::Required, cl::value_desc("name"),
              cl::desc("The kernel, such as 'scale<float, 128>'")),
      arch_("arch", cl::value_desc("sm"),
            cl::desc("The architecture (default: the first GPU's, or sm_90a without one)")) {}

std::vector<Target> parse_targets(const TextList& names) {
  std::vector<Target> targets;
  for (const std::string& name : names) targets.push_back(Target::parse(name));
  return targets;
}

Target RequestOptions::target() const {
  if (arch_.getNumOccurrences() > 0) return Target::parse(arch_.getValue());
  return has_gpu() ? devices().front().target : Target::parse("sm_90a");
}

}  // namespace cukiln::cli
