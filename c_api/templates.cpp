// Users' templates and their kernels.
#include "boundary.hpp"

struct cukiln_template {
  cukiln::Template source;
};

struct cukiln_kernel {
  std::shared_ptr<cukiln::Runtime> runtime;
  cukiln::Kernel loaded;
};

namespace cukiln::c_api {
namespace {

TemplateOptions read_template_options(const cukiln_template_options* passed) {
  if (passed == nullptr) return {};
  const cukiln_template_options whole =
      grown_input(*passed, offsetof(cukiln_template_options, kernels), "options");
  const cukiln_template_options* given = &whole;
  TemplateOptions options{.include_dirs = read_list(given->include_dirs),
                          .defines = read_list(given->defines),
                          .options = read_list(given->options),
                          .kernels = read_list(given->kernels)};
  for (auto* const* other = given->link; other != nullptr && *other != nullptr; ++other)
    options.link.push_back((*other)->source);
  if (given->compiler != nullptr) options.compiler = compiler_named(given->compiler);
  const std::vector<std::string> headers = read_list(given->headers);
  detail::require(headers.size() % 2 == 0, "options.headers holds ", headers.size(),
                  " strings; expected a name and contents for each header");
  for (std::size_t at = 0; at < headers.size(); at += 2) options.headers[headers[at]] = headers[at + 1];
  return options;
}

Specialization specialize(const cukiln_template* source, const char* instantiation) {
  return not_null(source, "source")->source.specialize(not_null(instantiation, "instantiation"));
}

LaunchConfig read_launch_config(const cukiln_launch_config& given) {
  const auto dim = [](const std::int64_t(&sizes)[3]) { return Dim3(sizes[0], sizes[1], sizes[2]); };
  // `.block = {256}` leaves zeros, and so does the grid beside it, which would quietly launch nothing.
  detail::require(
      given.block[0] != 0 && given.block[1] != 0 && given.block[2] != 0,
      "config.block holds a 0; expected three sizes from 1 up, as CUKILN_LAUNCH_CONFIG_INIT sets");
  detail::require(given.flags <= (CUKILN_LAUNCH_PDL | CUKILN_LAUNCH_COOPERATIVE), "config.flags is ",
                  given.flags, "; expected CUKILN_LAUNCH_ flags");
  return {
      .grid = dim(given.grid),
      .block = dim(given.block),
      .shared_bytes = given.shared_bytes,
      .stream = given.stream,
      .cluster = (given.cluster[0] | given.cluster[1] | given.cluster[2]) == 0 ? Dim3() : dim(given.cluster),
      .pdl = (given.flags & CUKILN_LAUNCH_PDL) != 0,
      .cooperative = (given.flags & CUKILN_LAUNCH_COOPERATIVE) != 0};
}

}  // namespace

extern "C" {

CUKILN_API cukiln_status cukiln_template_from_file(const char* path, const cukiln_template_options* options,
                                                   cukiln_template** source) {
  return create(source, [&] {
    return cukiln_template{Template::from_file(not_null(path, "path"), read_template_options(options))};
  });
}

CUKILN_API cukiln_status cukiln_template_from_string(const char* code, const cukiln_template_options* options,
                                                     cukiln_template** source) {
  return create(source, [&] {
    return cukiln_template{Template::from_string(not_null(code, "code"), read_template_options(options))};
  });
}

CUKILN_API cukiln_status cukiln_template_from_cubin(const void* cubin, size_t bytes,
                                                    cukiln_template** source) {
  return create(source, [&] {
    return cukiln_template{Template::from_cubin({static_cast<const char*>(not_null(cubin, "cubin")), bytes})};
  });
}

CUKILN_API void cukiln_template_destroy(cukiln_template* source) { delete source; }

CUKILN_API cukiln_status cukiln_compile(cukiln_runtime* runtime, const cukiln_template* source,
                                        const char* instantiation, const char* arch) {
  return guarded([&] {
    runtime_of(runtime).compile(specialize(source, instantiation), Target::parse(not_null(arch, "arch")));
  });
}

CUKILN_API cukiln_status cukiln_kernel_load(cukiln_runtime* runtime, const cukiln_template* source,
                                            const char* instantiation, cukiln_stream stream,
                                            cukiln_kernel** kernel) {
  return create(kernel, [&] {
    Kernel loaded = runtime_of(runtime).kernel(specialize(source, instantiation), stream);
    return cukiln_kernel{runtime->shared, std::move(loaded)};
  });
}

CUKILN_API void cukiln_kernel_destroy(cukiln_kernel* kernel) { delete kernel; }

CUKILN_API cukiln_status cukiln_kernel_launch(const cukiln_kernel* kernel, const cukiln_launch_config* config,
                                              const void* const* arguments, const uint32_t* sizes,
                                              size_t count) {
  return guarded([&] {
    const Kernel& loaded = not_null(kernel, "kernel")->loaded;
    const Binary& binary = loaded.binary();
    const std::vector<std::uint32_t>& expected = binary.resources.parameter_bytes;
    if (count != expected.size()) {
      detail::fail(ErrorCode::signature_mismatch, binary.instantiation, " was given ", count,
                   " arguments; expected ", expected.size());
    }
    for (std::size_t index = 0; index < count; ++index) {
      detail::require(not_null(arguments, "arguments")[index] != nullptr, "arguments[", index,
                      "] is NULL; expected the address of the value");
    }
    loaded.launch_raw(read_launch_config(checked_input(*not_null(config, "config"), "config")), arguments,
                      sizes != nullptr ? sizes : expected.data(), count);
  });
}

CUKILN_API cukiln_status cukiln_kernel_set_variable(const cukiln_kernel* kernel, const char* name,
                                                    const void* data, size_t bytes, cukiln_stream stream) {
  return guarded([&] {
    not_null(kernel, "kernel")
        ->loaded.set_variable(not_null(name, "name"), not_null(data, "data"), bytes, stream);
  });
}

}  // extern "C"
}  // namespace cukiln::c_api
