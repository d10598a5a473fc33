// One description of an operation drives C++, C, Python, manifests, `cukiln ops`, benchmarks and tests.
#pragma once

#include <cukiln/catalogue.hpp>
#include <cukiln/detail/text.hpp>
#include <cukiln/operation/plan.hpp>
#include <deque>

namespace cukiln::kit {

using detail::concat;
using detail::fail;
using detail::require;

struct Cost {
  /// The least traffic to and from device memory.
  double bytes = 0;
  double flops = 0;
};

class CUKILN_API Operation {
 public:
  /// The name is a family's and its own, such as "quant.per_token_cast".
  Operation(const char* name, const char* summary);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation();

  // ---- What an operation writes ----

  /// Checks the fixed values together and lists every variant that any call can reach.
  virtual void prepare(Plan& plan) const = 0;
  /// Turns a checked call into launches. Allocates nothing.
  virtual void bind(const Call& call, Launches& launches) const = 0;
  /// Computes the results on the host, independently of the kernels.
  virtual void reference(const Call& call) const = 0;

  /// Sets the inferred fields that no input has as its dtype or as a size, and checks per-call values
  /// together. Outputs may not exist yet.
  virtual void infer(Call& call) const;
  /// Fills in what a benchmark or example left out, where `Field::derived` cannot.
  virtual void derive(Values& values) const;
  /// Writes valid inputs on the host. By default each is drawn as it was declared.
  virtual void generate(const Call& call, host::Random& random) const;
  /// By default what the tensor declares, or else the operation.
  virtual host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const;
  /// Zeroes, in results on the host, whatever the operation leaves unspecified.
  virtual void erase_unspecified(const Call& call) const;
  /// Of a call on the host. By default each tensor crosses memory once, an in/out tensor twice.
  virtual Cost cost(const Call& call) const;

  // ---- What it declares, in members and in its constructor ----

  Tensor input(const char* name, const char* doc, const Formula& dtype, Shape shape) {
    return declare(name, doc, TensorRole::input, {dtype, std::move(shape)});
  }
  Tensor output(const char* name, const char* doc, const Formula& dtype, Shape shape) {
    return declare(name, doc, TensorRole::output, {dtype, std::move(shape)});
  }
  Tensor inout(const char* name, const char* doc, const Formula& dtype, Shape shape) {
    return declare(name, doc, TensorRole::inout, {dtype, std::move(shape)});
  }
  /// These have the dtype and shape of another.
  Tensor input(const char* name, const char* doc, const Tensor& like);
  Tensor output(const char* name, const char* doc, const Tensor& like);

  /// A size that a model fixes, read from the tensors.
  Size size(const char* name, const char* doc) { return inferred<std::int64_t>(name, doc).at_least(1); }
  /// A size that changes from call to call, read from the tensors.
  Size count(const char* name, const char* doc) { return inferred<std::int64_t>(name, doc).per_call(); }
  /// A dtype, read from the tensors. The first is the usual one.
  Type dtypes(const char* name, const char* doc, std::initializer_list<DType> allowed) {
    return inferred<DType>(name, doc).one_of(allowed).usual(*allowed.begin());
  }
  /// Anything else that is read from the tensors.
  template <class T>
  Field<T> inferred(const char* name, const char* doc) {
    return declare<T>(name, doc, FieldRole::inferred);
  }
  /// An std::int64_t, bool, double, Pair, DType, or an enum class of up to eight values from 0.
  template <class T>
  Field<T> option(const char* name, const char* doc) {
    return declare<T>(name, doc, FieldRole::option);
  }
  Size integer(const char* name, const char* doc) { return option<std::int64_t>(name, doc); }
  /// Always per call.
  Real real(const char* name, const char* doc) { return option<double>(name, doc); }
  Flag flag(const char* name, const char* doc, bool by_default = false) {
    return option<bool>(name, doc).defaults_to(by_default);
  }
  Size tunable(const char* name, const char* doc, std::initializer_list<std::int64_t> candidates) {
    return declare<std::int64_t>(name, doc, FieldRole::tunable).optional().one_of(candidates);
  }
  /// Whether a per-call option was given, for the planner to specialise on.
  template <class T>
  Flag presence(const char* name, const Field<T>& of) {
    return declare_presence(name, of.info().name, of.index(), false);
  }

  /// Small cases that together reach every kernel path, as "name=value name=value" over the usual values.
  void examples(std::vector<std::string> cases) { examples_ = std::move(cases); }
  /// The tolerance of every result that declares none.
  void within(const host::Tolerance& tolerance) { tolerance_ = tolerance; }
  /// Elsewhere the operation is refused.
  void needs(Capability capability) { needs_.push_back(capability); }
  /// Says that a row's result depends on other rows, or on its place among them.
  void couple_rows() { has_independent_rows_ = false; }
  /// A setting that stored manifests may name, and that has no effect.
  void retire(const char* setting) { retired_settings_.push_back(setting); }
  /// A signature of its own, in place of the usual one. docs/operations.md gives the notation.
  void cpp(std::string signature) { cpp_signatures_.push_back(std::move(signature)); }
  void python(std::string signature) { python_signatures_.push_back(std::move(signature)); }

  /// Throws invalid_argument, with the operation's name in front.
  template <class... Pieces>
  void require(bool condition, const Pieces&... message) const {
    detail::require(condition, name_, ": ", message...);
  }

  // ---- What the interfaces and tools read ----

  const char* name() const { return name_; }
  const char* summary() const { return summary_; }
  const std::vector<const FieldInfo*>& fields() const { return fields_; }
  const std::vector<const TensorInfo*>& tensors() const { return tensors_; }
  /// By name; the error for an unknown one lists those that exist.
  const FieldInfo& field(std::string_view field_name) const;
  const TensorInfo& tensor(std::string_view tensor_name) const;
  /// The first per-call size that was declared: tokens, rows or sequences. Null if there is none.
  const FieldInfo* leading_count() const;
  /// The indices of the fields that the planner sees.
  const std::vector<int>& fixed_fields() const { return fixed_fields_; }
  const Values::Mask& fixed_mask() const { return fixed_mask_; }

  const std::vector<std::string>& examples() const { return examples_; }
  const std::vector<Capability>& needs() const { return needs_; }
  /// One on which it runs, for checks that need no GPU.
  Target any_target() const;
  /// Whether repeating the inputs along `leading_count` repeats the results.
  bool has_independent_rows() const { return has_independent_rows_; }
  const std::vector<const char*>& retired_settings() const { return retired_settings_; }
  const std::vector<std::string>& cpp_signatures() const { return cpp_signatures_; }
  const std::vector<std::string>& python_signatures() const { return python_signatures_; }
  /// The device code of its library.
  const SourceFiles& sources() const { return sources_(); }

  const Values& defaults() const { return defaults_; }
  /// The defaults, but for those that a call's results may override.
  const Values& call_defaults() const { return call_defaults_; }
  /// The defaults, overridden by settings.
  Values parse(const Settings& settings) const;
  /// The usual values, overridden by settings ("none" unsets one), with the rest derived.
  Values usual(const Settings& settings = {}) const;
  Settings settings_of(const Values& values) const;
  std::string manifest_entry(const Values& values) const;

  /// Reads from the tensors all that they imply, and checks the per-call fields. With `passes_all_results`,
  /// a result that is absent is not wanted.
  void complete(Call& call, bool passes_all_results = false) const;
  void check_field(const FieldInfo& info, const Values& values) const;
  /// Refuses a result, or a workspace, that shares memory with any other tensor.
  void check_overlap(const Call& call, Workspace used) const;

  /// Called once everything is declared.
  void finish_declaration(const SourceFiles& (*embedded)());

 private:
  friend class Tensor;

  struct Presence {
    int flag;
    int source;
    bool of_tensor;
  };
  /// A field that an input shows, as one of its sizes, its dtype or the length of its list.
  struct Reading {
    static constexpr int kDType = -1, kLength = -2;
    const TensorInfo* tensor;
    int rank;
    int axis;
    int field;
    Formula when;
  };

  template <class T>
  Field<T> declare(const char* name, const char* doc, FieldRole role) {
    constexpr FieldType kType = std::is_same_v<T, bool>     ? FieldType::flag
                                : std::is_same_v<T, double> ? FieldType::real
                                : std::is_same_v<T, Pair>   ? FieldType::pair
                                : std::is_same_v<T, DType>  ? FieldType::dtype
                                : std::is_enum_v<T>         ? FieldType::choice
                                                            : FieldType::integer;
    FieldInfo& info = declare(name, doc, kType, role);
    if constexpr (kType == FieldType::choice) {
      info.name_choices({spelling<T{0}>(), spelling<T{1}>(), spelling<T{2}>(), spelling<T{3}>(),
                         spelling<T{4}>(), spelling<T{5}>(), spelling<T{6}>(), spelling<T{7}>()});
    }
    return Field<T>(info);
  }
  FieldInfo& declare(const char* name, const char* doc, FieldType type, FieldRole role);
  Tensor declare(const char* name, const char* doc, TensorRole role, Form form);
  Flag declare_presence(const char* name, const char* of, int source, bool of_tensor);
  void find_readings();
  void read_results(Call& call, bool passes_all_results) const;
  Values overridden(Values values, const Settings& settings) const;

  const char* name_;
  const char* summary_;
  const SourceFiles& (*sources_)() = nullptr;
  std::deque<FieldInfo> field_storage_;
  std::deque<TensorInfo> tensor_storage_;
  std::deque<std::string> text_storage_;
  std::vector<const FieldInfo*> fields_;
  std::vector<const FieldInfo*> per_call_fields_;
  std::vector<int> fixed_fields_;
  Values::Mask fixed_mask_;
  std::vector<const TensorInfo*> tensors_;
  std::vector<const TensorInfo*> showing_results_;
  std::vector<Presence> presences_;
  std::vector<Reading> readings_;
  Values defaults_;
  Values call_defaults_;
  std::vector<std::string> examples_;
  host::Tolerance tolerance_;
  std::vector<Capability> needs_;
  bool has_independent_rows_ = true;
  std::vector<const char*> retired_settings_;
  std::vector<std::string> cpp_signatures_;
  std::vector<std::string> python_signatures_;
};

/// "name=value name=value" as settings.
CUKILN_API Settings split_settings(std::string_view text);

}  // namespace cukiln::kit
