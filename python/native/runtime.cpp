// The runtime: compiling, loading and deployment.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cukiln/deploy.hpp>
#include <cukiln/ops.hpp>
#include <thread>
#include "runtime/by_name.hpp"

#include "array_reader.hpp"
#include "kernel.hpp"

namespace cukiln::python {
namespace {

using namespace nb::literals;

/// The Python object of the default runtime, and the runtime in it. Guarded by the GIL.
nb::handle default_object;
Runtime* default_instance = nullptr;

void set_default_runtime(nb::handle runtime) {
  if (!nb::isinstance<Runtime>(runtime)) refuse("runtime", runtime, "a cukiln.Runtime");
  // The one before it stays alive, since graphs and other threads may hold its kernels.
  default_object = runtime.inc_ref();
  default_instance = nb::inst_ptr<Runtime>(runtime);
}

/// A runtime that has loaded kernels is kept, since a captured graph does not keep them.
void keep_for_good(nb::handle runtime) {
  static PyObject* kept = nullptr;
  if (kept == nullptr) kept = nb::set().release().ptr();
  nb::borrow<nb::set>(kept).add(runtime);
}

void construct(Runtime* self, const nb::kwargs& keywords) {
  RuntimeOptions options;
  for (const auto [key, value] : keywords) {
    if (value.is_none()) continue;
    const auto name = nb::cast<std::string>(key);
    if (name == "bundles") {
      options.bundles = read_strings(value, name);
    } else if (name.starts_with("remote")) {
      // Unlike `refuse`, this shows nothing of a value that may be a secret.
      std::string text;
      detail::require(nb::try_cast(value, text) || nb::isinstance<nb::bytes>(value), name,
                      " is not a string");
      detail::set_option(options, name,
                         nb::isinstance<nb::bytes>(value) ? nb::borrow<nb::bytes>(value).c_str() : text);
    } else if (PyNumber_Check(value.ptr()) != 0) {
      detail::set_option(options, name, nb::str(nb::str(value).attr("lower")()).c_str());
    } else {
      detail::set_option(options, name, read_path(value, name));
    }
  }
  new (self) Runtime(std::move(options));
}

const DeviceInfo& current_device() { return device_of(read_stream(nb::none())); }

Target read_target(const std::optional<std::string>& arch) {
  return arch ? Target::parse(*arch) : current_device().target;
}

Binary compile(Runtime& self, const Specialization& specialization, const std::optional<std::string>& arch) {
  return *wait_for(self.compile_async(specialization, read_target(arch)));
}

LoadedKernel load(nb::pointer_and_handle<Runtime> self, const Specialization& specialization,
                  nb::handle given_stream) {
  Stream stream = read_stream(given_stream);
  keep_for_good(self.h);
  const Target target = self.p->target_for(device_of(stream), specialization);
  wait_for(self.p->compile_async(specialization, target));
  const Unlocked unlocked;
  return LoadedKernel(self.p->kernel(specialization, stream, target));
}

std::optional<LoadedKernel> try_kernel(Runtime& self, const Specialization& specialization,
                                       nb::handle stream) {
  Kernel kernel = self.try_kernel(specialization, read_stream(stream));
  return kernel ? std::optional(LoadedKernel(std::move(kernel))) : std::nullopt;
}

/// Runs `work` on a thread of its own, so that Ctrl-C need not wait for the compiles under way.
template <class Work>
auto run_interruptibly(nb::handle runtime, Work work) {
  keep_for_good(runtime);
  std::packaged_task<decltype(work())()> task(std::move(work));
  const auto result = task.get_future().share();
  std::thread(std::move(task)).detach();
  return wait_for(result);
}

nb::dict precompile_manifest(nb::pointer_and_handle<Runtime> self, nb::handle manifest, nb::handle bundle,
                             nb::handle archs) {
  const std::string path = read_path(manifest, "manifest");
  ManifestOptions reading{.catalogue = &ops::catalogue()};
  if (!archs.is_none()) {
    for (const std::string& arch : read_strings(archs, "archs"))
      reading.targets.push_back(Target::parse(arch));
  }
  const auto caller = std::make_shared<int>();
  const PrecompileOptions options{
      .bundle = bundle.is_none() ? "" : read_path(bundle, "bundle"),
      .on_progress = [waiting = std::weak_ptr(caller)](const PrecompileProgress&) {
        if (waiting.expired()) throw Error(ErrorCode::cancelled, "interrupted");
      }};
  const PrecompileReport report = run_interruptibly(self.h, [runtime = self.p, path, reading, options] {
    return precompile(*runtime, read_manifest(*runtime, path, reading), options);
  });
  detail::throw_if_any(report.failures, path);
  nb::dict counts;
  counts["compiled"] = report.compiled;
  counts["cached"] = report.cached;
  return counts;
}

nb::dict preload_file(nb::pointer_and_handle<Runtime> self, nb::handle file,
                      const std::optional<std::vector<int>>& devices) {
  const std::string path = read_path(file, "manifest_or_bundle");
  const PreloadOptions options{.catalogue = &ops::catalogue(),
                               .devices = devices ? *devices : std::vector{current_device().index}};
  const PreloadReport report = run_interruptibly(
      self.h, [runtime = self.p, path, options] { return preload(*runtime, path, options); });
  nb::dict result;
  result["loaded"] = report.loaded;
  result["stale"] = report.stale;
  return result;
}

nb::dict counters_of(const Runtime& self) {
  nb::dict counters;
  const Counters totals = self.counters();
  for (const auto& [name, member] : detail::kNamedCounters) counters[name] = totals.*member;
  return counters;
}

nb::list take_faults(Runtime& self) {
  nb::list messages;
  for (const Fault& fault : self.take_faults()) messages.append(to_text(fault.message));
  return messages;
}

nb::dict compiler_info(Runtime& self) {
  CompilerInfo info;
  {
    const Unlocked unlocked;
    info = self.compiler_info();
  }
  nb::dict result;
  result["path"] = to_text(info.path);
  result["version"] = info.version;
  result["architectures"] = info.architectures;
  return result;
}

}  // namespace

Runtime& default_runtime() {
  if (default_instance == nullptr) set_default_runtime(nb::type<Runtime>()());
  return *default_instance;
}

void bind_runtime(nb::module_& module) {
  nb::class_<Runtime>(module, "Runtime", "Compiles, caches and loads kernels. Usable from any thread.")
      .def("__init__", construct, "options"_a)
      .def("compile", compile, "specialization"_a, "arch"_a = nb::none())
      .def("kernel", load, "specialization"_a, "stream"_a = nb::none())
      .def("try_kernel", try_kernel, "specialization"_a, "stream"_a = nb::none())
      .def("precompile", precompile_manifest, "manifest"_a, nb::kw_only(), "bundle"_a = nb::none(),
           "archs"_a = nb::none())
      .def("preload", preload_file, "manifest_or_bundle"_a, nb::kw_only(), "devices"_a = nb::none())
      .def(
          "freeze",
          [](Runtime& self, bool warn_only, bool forbid_loads) {
            freeze(self, {warn_only, forbid_loads});
          },
          nb::kw_only(), "warn_only"_a = false, "forbid_loads"_a = false)
      .def("unfreeze", [](Runtime& self) { unfreeze(self); })
      .def("take_faults", take_faults)
      .def("counters", counters_of)
      .def("compiler_info", compiler_info);
  module.def("default_runtime", [] {
    default_runtime();
    return nb::borrow(default_object);
  });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    if (default_instance != nullptr) detail::log_uncollected_faults(*default_instance);
  }));
  module.def("set_default_runtime", set_default_runtime, "runtime"_a);
  module.def("has_gpu", has_gpu, nb::call_guard<Unlocked>());
  module.def("sm_count", [] { return current_device().sm_count; });
  module.def("max_shared_bytes", [] { return current_device().max_shared_bytes; });
}

}  // namespace cukiln::python
