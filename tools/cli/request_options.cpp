#include "tools/cli/request_options.hpp"

#include <cukiln/device.hpp>

#include "runtime/source/template_data.hpp"

namespace cukiln::cli {

SourceOptions::SourceOptions(Arguments& arguments)
    : file_(arguments.required("FILE", "", "The source, or a cubin")),
      include_dirs_(arguments.list("-I", "DIR", "A folder of headers")),
      defines_(arguments.list("-D", "NAME=VALUE", "A macro")),
      options_(arguments.list("--option", "FLAG",
                              "A further option of the compiler, as in --option=--use_fast_math")),
      kernels_(arguments.list("--with", "KERNEL", "An instantiation to compile together with the others")),
      link_(arguments.list(
          "--link", "FILE",
          "A source or relocatable cubin to link; a source gets the same folders, defines and options")),
      compiler_(
          arguments.choice("--compiler", "nvcc takes a file that has host code too", {"nvrtc", "nvcc"})) {}

Template SourceOptions::read() const {
  const TemplateOptions shared{.include_dirs = include_dirs_,
                               .defines = defines_,
                               .options = options_,
                               .compiler = compiler_ == "nvcc" ? Compiler::nvcc : Compiler::nvrtc};
  TemplateOptions options = shared;
  options.kernels = kernels_;
  for (const std::string& path : link_) {
    const Template alone = Template::from_file(path);
    options.link.push_back(alone.data().is_cubin ? alone : Template::from_file(path, shared));
  }
  return Template::from_file(file_, options);
}

std::vector<std::string> SourceOptions::paths() const {
  std::vector<std::string> all = link_;
  all.push_back(file_);
  return all;
}

RequestOptions::RequestOptions(Arguments& arguments)
    : source_(arguments),
      kernel_(arguments.required("--kernel", "NAME", "The kernel, such as 'scale<float, 128>'")),
      arch_(arguments.text("--arch", "SM",
                           "The architecture (default: the first GPU's, or sm_90a without one)")) {}

std::vector<Target> parse_targets(const Words& names) {
  std::vector<Target> targets;
  for (const std::string& name : names) targets.push_back(Target::parse(name));
  return targets;
}

Target RequestOptions::target() const {
  if (!arch_.empty()) return Target::parse(arch_);
  return has_gpu() ? devices().front().target : Target::parse("sm_90a");
}

}  // namespace cukiln::cli
