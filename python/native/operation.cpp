// One binding for every described operation: keyword arguments in, a tuple of outputs out.
#include <nanobind/stl/string_view.h>

#include <cukiln/operation/dispatch.hpp>
#include <cukiln/operation/generate.hpp>
#include <cukiln/ops.hpp>

#include "array_reader.hpp"
#include "description.hpp"

namespace cukiln::python {
namespace {

using namespace kit;

/// What one call was given, and the views that its Call points at. The caller keeps the arrays alive.
struct Arguments {
  explicit Arguments(const Operation& operation) : call(operation) {
    std::fill_n(tensors, operation.tensors().size(), nullptr);
  }

  Call call;
  nb::handle stream;
  nb::handle workspace;
  std::vector<std::vector<TensorView>> lists;
  // Left uninitialised, since this is on the launch path.
  union {
    PyObject* tensors[kMaxTensors];
  };
  union {
    TensorView views[kMaxTensors];
  };
};

/// Takes outputs and workspace from PyTorch.
struct Allocator {
  Stream stream;
  int device;
  /// Whether `stream` is known to be PyTorch's current one on `device`.
  bool is_current_stream;
  nb::object workspace;

  nb::object allocate(TensorView& view) const {
    return PyTorch::import().allocate(view, device, stream, is_current_stream);
  }

  static void* allocate_workspace(void* context, std::size_t bytes) {
    const Relocked gil;
    auto& self = *static_cast<Allocator*>(context);
    TensorView view(nullptr, DType::u8, {static_cast<std::int64_t>(bytes)});
    self.workspace = self.allocate(view);
    return view.data;
  }
};

class BoundOperation {
 public:
  enum class Kind { tensor, option, stream, workspace };
  struct Parameter {
    nb::object key;
    const char* name;
    Kind kind;
    int index;
  };

  explicit BoundOperation(std::string_view name) : operation_(find_operation(name)) {
    const auto add = [this](const char* keyword, Kind kind, int index) {
      parameters_.push_back({checked(PyUnicode_InternFromString(keyword)), keyword, kind, index});
    };
    for (const TensorInfo* info : operation_.tensors()) {
      add(info->name, Kind::tensor, info->index);
      if (info->role == TensorRole::output) outputs_.push_back(info);
    }
    for (const FieldInfo* info : operation_.fields()) {
      if (info->role != FieldRole::inferred) add(info->name, Kind::option, info->index);
    }
    add("stream", Kind::stream, 0);
    add("workspace", Kind::workspace, 0);
  }

  const Operation& operation() const { return operation_; }

  /// Gives None, and does nothing, if the call must go through PyTorch's dispatcher.
  nb::object run(const nb::dict& keywords) const { return run_keywords(keywords, true); }
  /// For the dispatcher, which has dealt with tracers and gradients.
  nb::object run_dispatched(const nb::dict& keywords) const { return run_keywords(keywords, false); }

  std::vector<const Parameter*> parameters_named(const nb::tuple& names) const {
    std::vector<const Parameter*> order;
    naming_the_operation([&] {
      for (const nb::handle name : names) order.push_back(&find(name));
    });
    return order;
  }

  /// As `run`, with a value for each of `order`.
  nb::object run_in_order(const std::vector<const Parameter*>& order, const nb::tuple& values) const {
    require(values.size() == order.size(), operation_.name(), ": expected ", order.size(), " arguments");
    Arguments arguments(operation_);
    naming_the_operation([&] {
      for (Py_ssize_t at = 0; const Parameter* parameter : order)
        take(*parameter, PyTuple_GetItem(values.ptr(), at++), arguments);
    });
    return run_call(arguments, true);
  }

  nb::object run_keywords(const nb::dict& keywords, bool is_direct) const {
    Arguments arguments(operation_);
    sort(keywords, arguments);
    return run_call(arguments, is_direct);
  }

  nb::object run_call(Arguments& arguments, bool is_direct) const {
    ArrayReader reader(arguments.stream);
    try {
      read_arrays(arguments, reader);
    } catch (const NeedsDispatch&) {
      return nb::none();
    }
    const PyTorch* const torch = reader.used_torch();
    const PyTorch::Tracer tracer = torch != nullptr && is_direct ? torch->tracer() : PyTorch::Tracer::none;
    if (tracer == PyTorch::Tracer::fx) return nb::none();
    require(tracer == PyTorch::Tracer::none, operation_.name(),
            ": torch.jit.trace would record this result as a constant; expected torch.compile, torch.export "
            "or make_fx");
    const nb::object overwritten =
        torch != nullptr ? tensors_that(arguments, *torch, is_written) : nb::object();
    const nb::object tracked =
        torch != nullptr && is_direct ? tracked_tensors(arguments, *torch) : nb::object();
    if (tracked && overwritten) interop("refuse_leaves")(operation_.name(), overwritten);

    Call& call = arguments.call;
    const PreparedCall prepared(default_runtime(), reader.stream(), call);
    Allocator allocator{reader.stream(), prepared.device(), reader.is_on_torchs_stream()};
    nb::object results = complete_outputs(prepared.plan(), arguments, allocator);
    const WorkspaceSource source{arguments.workspace ? nullptr : Allocator::allocate_workspace, &allocator};
    {
      // A launch blocks while the GPU's queue is full.
      const Unlocked unlocked;
      prepared.run(source, poll_signals);
    }
    if (overwritten) torch->raise_versions(overwritten);
    if (const nb::object written = tracked ? tensors_that(arguments, *torch, is_written) : nb::object())
      nb::module_::import_("cukiln._no_gradient").attr("mark")(operation_.name(), written, tracked);
    return results;
  }

  std::size_t workspace_bytes(const nb::dict& keywords) const {
    Arguments arguments(operation_);
    sort(keywords, arguments);
    ArrayReader reader(arguments.stream);
    read_arrays(arguments, reader);
    return PreparedCall(default_runtime(), reader.stream(), arguments.call).workspace_bytes();
  }

  /// For tensors given as (dtype, shape, strides): the per-call integers, and each tensor's formulas in them.
  nb::tuple trace(const nb::dict& keywords) const {
    Arguments arguments(operation_);
    sort(keywords, arguments);
    read_tensors(arguments, [](nb::handle layout, const char* name, const TensorInfo&) {
      return view_of_layout(layout, name);
    });
    const std::unique_ptr<Plan> plan = complete_without_gpu(arguments.call);
    const Values& values = arguments.call.values;
    const auto to_list = [&](const Shape& formulas) {
      nb::list list;
      for (const Formula& formula : formulas) list.append(formula.traced(values).c_str());
      return list;
    };
    nb::dict counts;
    nb::dict tensors;
    for (const FieldInfo* info : operation_.fields()) {
      if (info->per_call && info->type == FieldType::integer) counts[info->name] = values.bits(info->index);
    }
    for (const TensorInfo& info : plan->tensors()) {
      if (info.count(values) == 0) continue;
      const Form& form = info.form(values);
      tensors[info.name] = nb::make_tuple(form.dtype(values), to_list(form.shape), to_list(form.strides));
    }
    return nb::make_tuple(counts, tensors);
  }

  /// For tests: on such tensors, at these addresses on the host. Returns the call's manifest entry.
  nb::object run_reference(const nb::dict& keywords, const nb::dict& addresses) const {
    Arguments arguments(operation_);
    sort(keywords, arguments);
    read_tensors(arguments, [&](nb::handle layout, const char* name, const TensorInfo&) {
      return view_of_layout(layout, name).at(PyLong_AsVoidPtr(nb::object(addresses[name]).ptr()));
    });
    complete_without_gpu(arguments.call)->check_tensors(arguments.call);
    operation_.reference(arguments.call);
    return to_text(operation_.manifest_entry(arguments.call.values));
  }

 private:
  static bool is_written(const TensorInfo& info, nb::handle /*tensor*/) {
    return info.role != TensorRole::input;
  }

  /// A list of the call's PyTorch tensors that pass a test, or null for none.
  template <class Test>
  nb::object tensors_that(const Arguments& arguments, const PyTorch& torch, const Test& test) const {
    nb::object found;
    const auto visit = [&](const TensorInfo& info, nb::handle array) {
      if (!torch.is_tensor(array) || !test(info, array)) return;
      if (!found) found = nb::list();
      nb::borrow<nb::list>(found).append(array);
    };
    for (const TensorInfo* info : operation_.tensors()) {
      const nb::handle given = arguments.tensors[info->index];
      if (given && !info->is_list) visit(*info, given);
      if (!given || !info->is_list) continue;
      for (const nb::handle item : given) visit(*info, item);
    }
    return found;
  }

  /// Those whose gradients a backward pass through this call would need.
  nb::object tracked_tensors(const Arguments& arguments, const PyTorch& torch) const {
    if (!torch.is_grad_enabled()) return {};
    return tensors_that(arguments, torch, [&](const TensorInfo& info, nb::handle tensor) {
      return is_floating(arguments.call.list(info.index)[0].dtype) && torch.requires_grad(tensor);
    });
  }

  const Parameter& find(nb::handle key) const {
    for (const Parameter& parameter : parameters_) {
      if (parameter.key.is(key)) return parameter;
    }
    std::string known;
    for (const Parameter& parameter : parameters_) {
      if (parameter.key.equal(key)) return parameter;
      known.append(known.empty() ? "" : ", ").append(parameter.name);
    }
    fail(ErrorCode::invalid_argument, "there is no argument ", nb::repr(key).c_str(), "; expected ", known);
  }

  template <class Step>
  void naming_the_operation(const Step& step) const {
    try {
      step();
    } catch (const NeedsDispatch&) {
      throw;
    } catch (const Error& error) {
      fail(error.code(), operation_.name(), ": ", error.what());
    } catch (nb::python_error& error) {
      if (!error.matches(nb::module_::import_("cukiln._errors").attr("ArgumentError"))) throw;
      fail(ErrorCode::invalid_argument, operation_.name(), ": ", nb::str(error.value()).c_str());
    }
  }

  void take(const Parameter& parameter, nb::handle value, Arguments& arguments) const {
    if (value.is_none()) return;
    if (parameter.kind == Kind::tensor) {
      arguments.tensors[parameter.index] = value.ptr();
    } else if (parameter.kind == Kind::option) {
      arguments.call.values.set_bits(parameter.index,
                                     read_option(*operation_.fields()[parameter.index], value));
    } else {
      (parameter.kind == Kind::stream ? arguments.stream : arguments.workspace) = value;
    }
  }

  void sort(const nb::dict& keywords, Arguments& arguments) const {
    naming_the_operation([&] {
      for (const auto [key, value] : keywords) take(find(key), value, arguments);
    });
  }

  template <class Read>
  void read_tensors(Arguments& arguments, const Read& read) const {
    naming_the_operation([&] {
      for (const TensorInfo* info : operation_.tensors()) {
        const nb::handle given = arguments.tensors[info->index];
        if (!given) continue;
        if (!info->is_list) {
          arguments.call.set_list(
              info->index,
              {new (&arguments.views[info->index]) TensorView(read(given, info->name, *info)), 1});
          continue;
        }
        if (!PyList_Check(given.ptr()) && !PyTuple_Check(given.ptr()))
          refuse(info->name, given, "a list of tensors");
        std::vector<TensorView>& list = arguments.lists.emplace_back();
        for (const nb::handle item : given) {
          list.push_back(read(item, concat(info->name, "[", list.size(), "]").c_str(), *info));
        }
        arguments.call.set_list(info->index, {list.data(), std::ssize(list)});
      }
    });
  }

  void read_arrays(Arguments& arguments, ArrayReader& reader) const {
    read_tensors(arguments, [&reader](nb::handle array, const char* name, const TensorInfo& info) {
      return reader.read(array, name, Needed::layout, is_written(info, array));
    });
    if (!arguments.workspace) return;
    naming_the_operation([&] {
      const TensorView view = reader.read(arguments.workspace, "workspace", Needed::layout, true);
      require(view.rank == 1 && (view.shape[0] <= 1 || view.strides[0] == 1),
              "workspace is not one contiguous run; expected rank 1 and stride 1");
      arguments.call.workspace = {view.data, view.storage_bytes()};
    });
  }

  /// Allocates the outputs that take part and were not passed.
  nb::object complete_outputs(const Plan& plan, Arguments& arguments, Allocator& allocator) const {
    nb::object results = checked(PyTuple_New(std::ssize(outputs_)));
    for (Py_ssize_t place = 0; const TensorInfo* info : outputs_) {
      PyObject*& passed = arguments.tensors[info->index];
      nb::object output = nb::borrow(passed);
      const TensorLayout layout =
          output ? TensorLayout{} : layout_of(plan.tensors()[info->index], arguments.call);
      if (layout.count != 0 && info->is_list) {
        std::vector<TensorView>& views = arguments.lists.emplace_back(layout.count, layout.view);
        nb::list items;
        for (TensorView& view : views) items.append(allocator.allocate(view));
        output = items;
        arguments.call.set_list(info->index, {views.data(), layout.count});
      } else if (layout.count != 0) {
        auto* view = new (&arguments.views[info->index]) TensorView(layout.view);
        output = allocator.allocate(*view);
        arguments.call.set_list(info->index, {view, 1});
      }
      passed = output.ptr();
      PyTuple_SetItem(results.ptr(), place++, (output ? std::move(output) : nb::none()).release().ptr());
    }
    return results;
  }

  const Operation& operation_;
  std::vector<Parameter> parameters_;
  std::vector<const TensorInfo*> outputs_;
};

/// What a generated function calls.
struct PositionalOperation {
  const BoundOperation* bound;
  std::vector<const BoundOperation::Parameter*> order;
};

}  // namespace

void bind_operation(nb::module_& module) {
  nb::class_<PositionalOperation>(module, "PositionalOperation")
      .def("run", [](const PositionalOperation& self, const nb::tuple& values) {
        return self.bound->run_in_order(self.order, values);
      });
  nb::class_<BoundOperation>(module, "Operation")
      .def(nb::init<std::string_view>())
      .def_prop_ro("summary", [](const BoundOperation& bound) { return bound.operation().summary(); })
      .def_prop_ro("tensors", [](const BoundOperation& bound) { return describe_tensors(bound.operation()); })
      .def_prop_ro("options", [](const BoundOperation& bound) { return describe_options(bound.operation()); })
      .def("examples", [](const BoundOperation& bound,
                          std::int64_t count) { return describe_examples(bound.operation(), count); })
      .def("run", &BoundOperation::run)
      .def(
          "positional",
          [](const BoundOperation& bound, const nb::tuple& names) {
            return PositionalOperation{&bound, bound.parameters_named(names)};
          },
          nb::keep_alive<0, 1>())
      .def("run_dispatched", &BoundOperation::run_dispatched)
      .def("workspace_bytes", &BoundOperation::workspace_bytes)
      .def("run_reference", &BoundOperation::run_reference)
      .def("trace", &BoundOperation::trace);
  module.def("operation_names", [] {
    nb::list names;
    for (const Operation* operation : operations()) names.append(operation->name());
    return names;
  });
  module.def("load_operations", [](nb::handle path) {
    nb::dict sources;
    for (const auto& [name, family] : families_of(load_operations(read_path(path, "path"))))
      sources[name.c_str()] = to_text(python_module(family));
    return sources;
  });
  module.def("dtype_index", [](std::string_view name) { return static_cast<int>(parse_dtype(name)); });
  module.def("set_sm_budget", [](int sm_count) { ops::set_sm_budget(default_runtime(), sm_count); });
  module.def("allow_dependent_launch",
             [](bool is_allowed) { ops::allow_dependent_launch(default_runtime(), is_allowed); });
  module.def("allows_dependent_launch", [] { return ops::allows_dependent_launch(default_runtime()); });
  module.def("sm_budget", [] { return ops::sm_budget(default_runtime()); });
}

}  // namespace cukiln::python
