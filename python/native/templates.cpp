// Templates, specialisations and binaries.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "module.hpp"

namespace cukiln::python {
namespace {

using namespace nb::literals;

std::string read_source(nb::handle value, std::string_view name) {
  if (nb::bytes bytes; nb::try_cast(value, bytes)) return {bytes.c_str(), bytes.size()};
  if (std::string text; nb::try_cast(value, text)) return text;
  refuse(name, value, "source code, as str or bytes");
}

TemplateOptions read_template_options(const nb::kwargs& keywords) {
  TemplateOptions options;
  for (const auto [key, value] : keywords) {
    const auto name = nb::cast<std::string>(key);
    if (name == "include_dirs") {
      options.include_dirs = read_strings(value, "include_dirs");
    } else if (name == "defines") {
      options.defines = read_strings(value, "defines");
    } else if (name == "options") {
      options.options = read_strings(value, "options");
    } else if (name == "kernels") {
      options.kernels = read_strings(value, "kernels");
    } else if (name == "link") {
      if (!nb::try_cast(value, options.link)) refuse(name, value, "a list of Templates");
    } else if (name == "compiler") {
      std::string compiler;
      if (!nb::try_cast(value, compiler)) refuse(name, value, "'nvrtc' or 'nvcc'");
      options.compiler = compiler_named(compiler);
    } else if (name == "headers") {
      if (!PyDict_Check(value.ptr())) refuse(name, value, "a dict from names to contents");
      for (const auto [header, contents] : nb::borrow<nb::dict>(value)) {
        options.headers[read_path(header, "a header's name")] = read_source(contents, "a header");
      }
    } else {
      refuse("an option", key, "headers, include_dirs, defines, options, kernels, link or compiler");
    }
  }
  return options;
}

TemplateArg read_template_argument(nb::handle value, std::size_t place) {
  if (value.ptr() == Py_True || value.ptr() == Py_False) return value.ptr() == Py_True;
  if (std::int64_t integer = 0; read_integer(value, integer)) return integer;
  if (std::string text; nb::try_cast(value, text)) return text;
  if (DType dtype{}; read_dtype(value, dtype)) return dtype;
  refuse(detail::concat("template argument ", place), value, "a dtype, an int, a bool, or C++ text as a str");
}

Specialization specialize(const Template& source, const std::string& kernel, const nb::args& arguments) {
  std::vector<TemplateArg> read;
  for (const nb::handle argument : arguments) read.push_back(read_template_argument(argument, read.size()));
  return source.instantiate(kernel, read);
}

}  // namespace

void bind_templates(nb::module_& module) {
  nb::class_<Specialization>(module, "Specialization", "A template with one of its kernels named.")
      .def_prop_ro("instantiation", &Specialization::instantiation)
      .def_prop_ro("manifest_entry",
                   [](const Specialization& self) { return to_text(self.manifest_entry()); })
      .def("__repr__",
           [](const Specialization& self) { return "<Specialization " + self.instantiation() + ">"; });

  nb::class_<Template>(module, "Template", "CUDA C++ source with the headers that it reaches, read once.")
      .def_static(
          "from_file",
          [](nb::handle path, const nb::kwargs& options) {
            return Template::from_file(read_path(path, "path"), read_template_options(options));
          },
          "path"_a, "options"_a)
      .def_static(
          "from_string",
          [](nb::handle source, const std::string& name, const nb::kwargs& options) {
            return Template::from_string(read_source(source, "source"), read_template_options(options), name);
          },
          "source"_a, "name"_a = "kernel.cu", "options"_a)
      .def_static(
          "from_cubin",
          [](const nb::bytes& cubin, const std::string& name) {
            return Template::from_cubin({cubin.c_str(), cubin.size()}, name);
          },
          "cubin"_a, "name"_a = "kernel.cubin")
      .def("specialize", specialize, "kernel"_a, "arguments"_a)
      .def_prop_ro("name", [](const Template& self) { return to_text(self.name()); });

  nb::class_<KernelResources>(module, "KernelResources", "What a kernel uses, read from its cubin.")
      .def_ro("registers", &KernelResources::registers)
      .def_ro("static_shared_bytes", &KernelResources::static_shared_bytes)
      .def_ro("stack_bytes", &KernelResources::stack_bytes)
      .def_ro("spill_store_bytes", &KernelResources::spill_store_bytes)
      .def_ro("spill_load_bytes", &KernelResources::spill_load_bytes)
      .def_ro("max_threads", &KernelResources::max_threads)
      .def_ro("parameter_bytes", &KernelResources::parameter_bytes);

  nb::class_<Binary>(module, "Binary", "One compiled specialisation.")
      .def_prop_ro("arch", [](const Binary& self) { return self.target.name(); })
      .def_prop_ro("origin", [](const Binary& self) { return name_of(self.origin); })
      .def_ro("key", &Binary::key)
      .def_ro("instantiation", &Binary::instantiation)
      .def_ro("symbol", &Binary::symbol)
      .def_prop_ro("cubin",
                   [](const Binary& self) { return nb::bytes(self.cubin.data(), self.cubin.size()); })
      .def_ro("resources", &Binary::resources)
      .def_prop_ro("log", [](const Binary& self) { return to_text(self.log); });
}

}  // namespace cukiln::python
