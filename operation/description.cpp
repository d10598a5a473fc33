#include <algorithm>
#include <cukiln/operation/description.hpp>
#include <set>
#include <sstream>

namespace cukiln::kit {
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

}  // namespace

Operation::Operation(const char* name, const char* summary) : name_(name), summary_(summary) {}

Operation::~Operation() = default;

Tensor Operation::declare(const char* name, const char* doc, TensorRole role, Form form) {
  if (tensors_.size() == kMaxTensors)
    fail(ErrorCode::limit_exceeded, name_, " declares more than ", kMaxTensors, " tensors");
  TensorInfo& info = tensor_storage_.emplace_back(
      TensorInfo{name, doc, role, static_cast<int>(tensors_.size()), {std::move(form)}});
  tensors_.push_back(&info);
  return {*this, info};
}

Tensor Operation::input(const char* name, const char* doc, const Tensor& like) {
  return declare(name, doc, TensorRole::input, like.info().forms.front());
}

Tensor Operation::output(const char* name, const char* doc, const Tensor& like) {
  Form form = like.info().forms.front();
  form.free_axes = 0;
  return declare(name, doc, TensorRole::output, std::move(form));
}

FieldInfo& Operation::declare(const char* name, const char* doc, FieldType type, FieldRole role) {
  if (fields_.size() == Values::kMaxFields)
    fail(ErrorCode::limit_exceeded, name_, " declares more than ", Values::kMaxFields, " fields");
  FieldInfo& info =
      field_storage_.emplace_back(FieldInfo{name, doc, type, role, static_cast<int>(fields_.size())});
  info.per_call = type == FieldType::real;
  fields_.push_back(&info);
  return info;
}

Flag Operation::declare_presence(const char* name, const char* of, int source, bool of_tensor) {
  if (name == nullptr) name = text_storage_.emplace_back(concat("has_", of)).c_str();
  const char* doc = text_storage_.emplace_back(concat("Whether ", of, " is given")).c_str();
  const Flag given = inferred<bool>(name, doc).defaults_to(false);
  presences_.push_back({given.index(), source, of_tensor});
  return given;
}

void Operation::finish_declaration(const SourceFiles& (*embedded)()) {
  sources_ = embedded;
  const auto is_name = [](std::string_view text) {
    return !text.empty() && std::isdigit(text[0]) == 0 &&
           std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
  };
  const std::string_view whole = name_;
  const std::size_t dot = whole.find('.');
  require(dot != std::string_view::npos && is_name(whole.substr(0, dot)) && is_name(whole.substr(dot + 1)),
          "expected a name of the form family.operation");
  std::set<std::string_view> names = {"runtime", "stream", "workspace", "op", "archs", "comment"};
  const auto claim = [&](const char* wanted) {
    require(is_name(wanted) && names.insert(wanted).second, "the name '", wanted,
            "' is no identifier, is declared twice or is reserved");
  };
  call_defaults_ = defaults_ = Values(static_cast<int>(fields_.size()));
  for (const FieldInfo* info : fields_) {
    claim(info->name);
    info->default_bits ? defaults_.set_bits(info->index, *info->default_bits)
                       : defaults_.clear(info->index, info->unset_bits);
    info->per_call ? per_call_fields_.push_back(info) : fixed_fields_.push_back(info->index);
    fixed_mask_[info->index] = !info->per_call;
  }
  call_defaults_ = defaults_;
  for (const TensorInfo* info : tensors_) {
    claim(info->name);
    if (!info->shown_options.empty()) showing_results_.push_back(info);
    for (const FieldInfo* shown : info->shown_options) call_defaults_.clear(shown->index);
  }
  find_readings();
}

Target Operation::any_target() const {
  for (const int sm : {90, 100}) {
    const Capabilities offered{sm, true};
    if (std::ranges::all_of(needs_, [&](Capability needed) { return offered.has(needed); }))
      return Target::for_gpu(sm);
  }
  fail(ErrorCode::unsupported_target, name_, " needs what no GPU has together");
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
      values.clear(info.index, info.unset_bits);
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
  for (const FieldInfo* info : fields_) {
    if (info->derived && !values.has(info->index) && info->derived->second(values) != 0)
      values.set_bits(info->index, info->derived->first(values));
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

void Operation::infer(Call& /*call*/) const {}

void Operation::derive(Values& /*values*/) const {}

void Operation::generate(const Call& call, host::Random& random) const {
  for (const TensorInfo* info : tensors_) {
    if (info->role == TensorRole::output) continue;
    for (const TensorView& view : call.list(info->index)) {
      if (info->draw) {
        info->draw(view, call, random);
      } else if (view.dtype == DType::e2m1) {
        random.fill_integers(view, 0, 256);
      } else {
        is_floating(view.dtype) ? random.fill_normal(view) : random.fill_integers(view, 0, 1);
      }
    }
  }
}

host::Tolerance Operation::tolerance(const Values& /*values*/, const TensorInfo& tensor) const {
  return tensor.tolerance.value_or(tolerance_);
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

}  // namespace cukiln::kit
