#include <algorithm>
#include <cstring>
#include <cukiln/detail/operation.hpp>
#include <sstream>

namespace cukiln::detail {
namespace {

template <class Info>
const Info& find_declared(const std::vector<const Info*>& declared, std::string_view name, const char* owner,
                          const char* kind) {
  for (const Info* info : declared) {
    if (name == info->name) return *info;
  }
  std::string known;
  for (const Info* info : declared) known.append(known.empty() ? "" : ", ").append(info->name);
  fail(ErrorCode::invalid_argument, owner, " has no ", kind, " '", name, "'; it has ", known);
}

const Registration* last_registration = nullptr;

}  // namespace

Operation::Operation(const char* name, const char* summary) : name_(name), summary_(summary) {}

Operation::~Operation() = default;

TensorField Operation::declare(const char* name, const char* doc, TensorRole role) {
  if (tensors_.size() == kMaxTensors) fail(ErrorCode::internal, name_, " declares too many tensors");
  auto info = std::make_shared<TensorInfo>(TensorInfo{name, doc, role, static_cast<int>(tensors_.size())});
  declarations_.push_back(info);
  tensors_.push_back(info.get());
  return TensorField(*info);
}

FieldInfo& Operation::declare(const char* name, const char* doc, FieldType type, FieldRole role,
                              std::initializer_list<const char*> choices) {
  if (fields_.size() == Values::kMaxFields) fail(ErrorCode::internal, name_, " declares too many fields");
  auto info = std::make_shared<FieldInfo>(FieldInfo{name, doc, type, role, static_cast<int>(fields_.size())});
  info->choices = choices;
  info->per_call = type == FieldType::real;
  declarations_.push_back(info);
  fields_.push_back(info.get());
  return *info;
}

Field<bool> Operation::declare_presence(const char* name, int source, bool of_tensor) {
  const auto doc = std::make_shared<std::string>(
      concat("Whether ", of_tensor ? tensors_[source]->name : fields_[source]->name, " is given"));
  declarations_.push_back(doc);
  const Field<bool> given = inferred<bool>(name, doc->c_str()).defaults_to(false);
  presences_.push_back({given.index(), source, of_tensor});
  return given;
}

void Operation::finish_declaration() {
  for (const FieldInfo* info : fields_) {
    if (info->default_bits) defaults_.set_bits(info->index, *info->default_bits);
    if (info->per_call) {
      per_call_fields_.push_back(info);
    } else {
      fixed_mask_ |= std::uint64_t{1} << info->index;
    }
  }
}

const FieldInfo& Operation::field(std::string_view field_name) const {
  return find_declared(fields_, field_name, name_, "setting");
}

const TensorInfo& Operation::tensor(std::string_view tensor_name) const {
  return find_declared(tensors_, tensor_name, name_, "tensor");
}

const FieldInfo* Operation::leading_count() const {
  for (const FieldInfo* info : per_call_fields_) {
    if (info->role == FieldRole::inferred && info->type == FieldType::integer) return info;
  }
  return nullptr;
}

Values Operation::overridden(Values values, const Settings& settings) const {
  for (const auto& [setting, text] : settings) {
    if (std::ranges::find(retired_settings_, setting) != retired_settings_.end()) continue;
    const FieldInfo& info = field(setting);
    if (info.optional && text == "none") {
      values.clear(info.index);
      continue;
    }
    try {
      values.set_bits(info.index, info.parse(text));
    } catch (const Error& error) {
      fail(error.code(), name_, ": ", error.what());
    }
  }
  for (const Presence& presence : presences_) {
    if (!presence.of_tensor && values.has(presence.source)) values.set_bits(presence.flag, 1);
  }
  return values;
}

Values Operation::parse(const Settings& settings) const { return overridden(defaults_, settings); }

Values Operation::usual(const Settings& settings) const {
  Values values = defaults_;
  for (const FieldInfo* info : fields_) {
    if (info->usual_bits) values.set_bits(info->index, *info->usual_bits);
  }
  values = overridden(values, settings);
  // First, so that `derive` never computes with a value that is out of range.
  for (const FieldInfo* info : fields_) {
    if (values.has(info->index)) check_field(*info, values);
  }
  derive(values);
  for (const FieldInfo* info : fields_) check_field(*info, values);
  return values;
}

Settings Operation::settings_of(const Values& values) const {
  Settings settings;
  for (const FieldInfo* info : fields_) {
    if (values.has(info->index)) settings.emplace_back(info->name, info->text(values.bits(info->index)));
  }
  return settings;
}

std::string Operation::manifest_entry(const Values& values) const {
  std::string json = concat(R"({"op": ")", name_, '"');
  for (const FieldInfo* info : fields_) {
    const std::int64_t bits = values.bits(info->index);
    if (info->per_call || !values.has(info->index) || info->default_bits == bits) continue;
    json += concat(", \"", info->name, "\": ", info->json(bits));
  }
  return json + "}";
}

void Operation::check_field(const FieldInfo& info, const Values& values) const {
  if (!values.has(info.index)) {
    if (info.optional) return;
    fail(ErrorCode::invalid_argument, name_, ": ", info.name, " is missing; expected ", info.accepted_text());
  }
  const std::int64_t bits = values.bits(info.index);
  if (info.accepts(bits)) return;
  fail(ErrorCode::invalid_argument, name_, ": ", info.name, " is ", info.text(bits), "; expected ",
       info.accepted_text(), " (", info.doc, ")");
}

void Operation::complete(Call& call) const {
  for (const Presence& presence : presences_) {
    call.values.set_bits(presence.flag, presence.of_tensor ? call.list(presence.source).count != 0
                                                           : call.values.has(presence.source));
  }
  infer(call);
  for (const FieldInfo* info : per_call_fields_) check_field(*info, call.values);
}

void Operation::derive(Values& /*values*/) const {}

void Operation::generate(const Call& call, host::Random& random) const {
  for (const TensorInfo* info : tensors_) {
    if (info->role == TensorRole::output) continue;
    for (const TensorView& view : call.list(info->index)) {
      is_floating(view.dtype) ? random.fill_normal(view) : random.fill_integers(view, 0, 1);
    }
  }
}

host::Tolerance Operation::tolerance(const Values& /*values*/, const TensorInfo& /*tensor*/) const {
  return {};
}

void Operation::erase_unspecified(const Call& /*call*/) const {}

Cost Operation::cost(const Call& call) const {
  Cost total;
  for (const TensorInfo* info : tensors_) {
    for (const TensorView& view : call.list(info->index)) {
      total.bytes +=
          static_cast<double>(view.numel() * size_of(view.dtype)) * (info->role == TensorRole::inout ? 2 : 1);
    }
  }
  return total;
}

Settings split_settings(std::string_view text) {
  Settings settings;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    require(equals != std::string::npos, "'", word, "' is not a setting; expected name=value");
    settings.emplace_back(word.substr(0, equals), word.substr(equals + 1));
  }
  return settings;
}

Registration::Registration(const Operation& (*describe)()) noexcept : get(describe), next(last_registration) {
  last_registration = this;
}

const std::vector<const Operation*>& operations() {
  static const auto* const all = [] {
    auto* found = new std::vector<const Operation*>;
    for (const Registration* entry = last_registration; entry != nullptr; entry = entry->next) {
      found->push_back(&entry->get());
    }
    std::sort(found->begin(), found->end(),
              [](const Operation* a, const Operation* b) { return std::strcmp(a->name(), b->name()) < 0; });
    return found;
  }();
  return *all;
}

const Operation& find_operation(std::string_view name) {
  for (const Operation* operation : operations()) {
    if (name == operation->name()) return *operation;
  }
  fail(ErrorCode::invalid_argument, "there is no operation '", name, "'; `cukiln ops` lists them");
}

}  // namespace cukiln::detail
