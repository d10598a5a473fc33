// One description of an operation drives C++, C, Python, manifests, `cukiln ops`, benchmarks and tests.
// Like all of cukiln::detail, it may change between releases.
#pragma once

#include <cukiln/catalogue.hpp>
#include <cukiln/detail/layouts.hpp>
#include <cukiln/detail/plan.hpp>
#include <cukiln/detail/text.hpp>
#include <cukiln/host_tensor.hpp>

namespace cukiln::detail {

struct Cost {
  /// The least traffic to and from device memory.
  double bytes = 0;
  double flops = 0;
};

class CUKILN_API Operation {
 public:
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation();

  /// Sets the inferred fields from the inputs and options. Outputs may not exist yet.
  virtual void infer(Call& call) const = 0;
  /// States every tensor that takes part. Runs after `prepare` has accepted the fixed values.
  virtual void layout(Layouts& layouts) const = 0;
  /// Checks the fixed values together and lists every variant that any call can reach.
  virtual void prepare(Plan& plan) const = 0;
  /// Turns a checked call into launches. Allocates nothing.
  virtual void bind(const Call& call, Launches& launches) const = 0;

  /// Fills in sizes that a benchmark or example left out and that follow from the others.
  virtual void derive(Values& values) const;
  /// Writes valid inputs on the host. By default floats are standard normal and the rest zero.
  virtual void generate(const Call& call, host::Random& random) const;
  /// Computes the results on the host, independently of the kernels.
  virtual void reference(const Call& call) const = 0;
  /// Bit-exact by default.
  virtual host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const;
  /// Zeroes, in results on the host, whatever the operation leaves unspecified.
  virtual void erase_unspecified(const Call& call) const;
  /// Of a call on the host. By default each tensor crosses memory once, an in/out tensor twice.
  virtual Cost cost(const Call& call) const;
  /// Small cases that together reach every kernel path, as "name=value name=value" over the usual values.
  virtual std::vector<std::string> examples() const = 0;

  const char* name() const { return name_; }
  const char* summary() const { return summary_; }
  const std::vector<const FieldInfo*>& fields() const { return fields_; }
  const std::vector<const TensorInfo*>& tensors() const { return tensors_; }
  /// By name; the error for an unknown one lists those that exist.
  const FieldInfo& field(std::string_view field_name) const;
  const TensorInfo& tensor(std::string_view tensor_name) const;
  /// The first per-call size that was declared: tokens, rows or sequences. Null if there is none.
  const FieldInfo* leading_count() const;

  /// Whether repeating the inputs along `leading_count` repeats the results.
  bool has_independent_rows() const { return has_independent_rows_; }
  /// Settings that stored manifests may name, and that have no effect.
  const std::vector<const char*>& retired_settings() const { return retired_settings_; }

  const Values& defaults() const { return defaults_; }
  /// One bit for each field that the planner sees.
  std::uint64_t fixed_mask() const { return fixed_mask_; }

  /// The defaults, overridden by settings.
  Values parse(const Settings& settings) const;
  /// The usual values, overridden by settings ("none" unsets one) and completed by `derive`.
  Values usual(const Settings& settings = {}) const;
  Settings settings_of(const Values& values) const;
  std::string manifest_entry(const Values& values) const;

  /// `infer`, the presence flags, and the checks of per-call fields.
  void complete(Call& call) const;
  void check_field(const FieldInfo& info, const Values& values) const;
  /// Refuses tensors that differ from `layout`, and returns the GPU that they name, or -1.
  int check_tensors(const Call& call) const;
  /// Refuses a result, or a workspace, that shares memory with any other tensor.
  void check_overlap(const Call& call, Workspace used) const;

  /// Called once the fields are declared.
  void finish_declaration();

 protected:
  Operation(const char* name, const char* summary);

  TensorField input(const char* name, const char* doc) { return declare(name, doc, TensorRole::input); }
  TensorField output(const char* name, const char* doc) { return declare(name, doc, TensorRole::output); }
  TensorField inout(const char* name, const char* doc) { return declare(name, doc, TensorRole::inout); }

  /// A size that a model fixes, read from the tensors.
  Field<std::int64_t> size(const char* name, const char* doc) {
    return inferred<std::int64_t>(name, doc).at_least(1);
  }
  /// A size that changes from call to call, read from the tensors.
  Field<std::int64_t> count(const char* name, const char* doc) {
    return inferred<std::int64_t>(name, doc).per_call();
  }
  /// Anything else that is read from the tensors. An enum needs its names.
  template <class T>
  Field<T> inferred(const char* name, const char* doc, std::initializer_list<const char*> choices = {}) {
    return Field<T>(declare(name, doc, type_of<T>(), FieldRole::inferred, choices));
  }
  /// An std::int64_t, bool, double, Pair, DType, or an enum with its names. A double is always per call.
  template <class T>
  Field<T> option(const char* name, const char* doc, std::initializer_list<const char*> choices = {}) {
    return Field<T>(declare(name, doc, type_of<T>(), FieldRole::option, choices));
  }
  Field<bool> flag(const char* name, const char* doc) { return option<bool>(name, doc).defaults_to(false); }
  Field<std::int64_t> tunable(const char* name, const char* doc,
                              std::initializer_list<std::int64_t> candidates) {
    return Field<std::int64_t>(declare(name, doc, FieldType::integer, FieldRole::tunable, {}))
        .optional()
        .one_of(candidates);
  }
  /// Whether an optional input or per-call option was given, for the planner to specialise on.
  Field<bool> presence(const char* name, const TensorField& of) {
    return declare_presence(name, of.index(), true);
  }
  template <class T>
  Field<bool> presence(const char* name, const Field<T>& of) {
    return declare_presence(name, of.index(), false);
  }

  void couple_rows() { has_independent_rows_ = false; }
  void retire(const char* setting) { retired_settings_.push_back(setting); }

  /// Throws invalid_argument, with the operation's name in front.
  template <class... Pieces>
  void require(bool condition, const Pieces&... message) const {
    detail::require(condition, name_, ": ", message...);
  }

 private:
  struct Presence {
    int flag;
    int source;
    bool of_tensor;
  };

  template <class T>
  static constexpr FieldType type_of() {
    if constexpr (std::is_same_v<T, bool>) return FieldType::flag;
    if constexpr (std::is_same_v<T, double>) return FieldType::real;
    if constexpr (std::is_same_v<T, Pair>) return FieldType::pair;
    if constexpr (std::is_same_v<T, DType>) return FieldType::dtype;
    return std::is_enum_v<T> ? FieldType::choice : FieldType::integer;
  }

  TensorField declare(const char* name, const char* doc, TensorRole role);
  FieldInfo& declare(const char* name, const char* doc, FieldType type, FieldRole role,
                     std::initializer_list<const char*> choices);
  Field<bool> declare_presence(const char* name, int source, bool of_tensor);
  Values overridden(Values values, const Settings& settings) const;

  const char* name_;
  const char* summary_;
  std::vector<std::shared_ptr<void>> declarations_;
  std::vector<const FieldInfo*> fields_;
  std::vector<const FieldInfo*> per_call_fields_;
  std::vector<const TensorInfo*> tensors_;
  std::vector<Presence> presences_;
  Values defaults_;
  std::uint64_t fixed_mask_ = 0;
  bool has_independent_rows_ = true;
  std::vector<const char*> retired_settings_;
};

/// "name=value name=value" as settings.
CUKILN_API Settings split_settings(std::string_view text);

/// The one instance of a description, built on first use and never destroyed.
template <class Description>
const Description& described() {
  static const Description* const instance = [] {
    auto* description = new Description;
    description->finish_declaration();
    return description;
  }();
  return *instance;
}

/// At namespace scope, `const Registration r = registration<Description>();` adds it to `operations()`.
struct CUKILN_API Registration {
  explicit Registration(const Operation& (*describe)()) noexcept;
  Registration(const Registration&) = delete;

  const Operation& (*get)();
  const Registration* next;
};

template <class Description>
Registration registration() noexcept {
  return Registration([]() -> const Operation& { return described<Description>(); });
}

/// Every shipped operation, by name.
CUKILN_API const std::vector<const Operation*>& operations();
CUKILN_API const Operation& find_operation(std::string_view name);

}  // namespace cukiln::detail
