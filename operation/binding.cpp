#include "operation/recent_call.hpp"

namespace cukiln::kit {

struct Binding::Slot {
  enum class Kind { tensor, option, unknown };
  const char* name;
  Kind kind = Kind::unknown;
  int index = 0;
};

Binding::Binding(const char* operation, std::initializer_list<const char*> names)
    : operation_(&find_operation(operation)) {
  auto slots = std::make_unique<std::vector<Slot>>();
  for (const std::string_view name : names) {
    Slot& slot = slots->emplace_back(Slot{name.data()});
    for (const TensorInfo* tensor : operation_->tensors()) {
      if (name == tensor->name) slot = {slot.name, Slot::Kind::tensor, tensor->index};
    }
    for (const FieldInfo* field : operation_->fields()) {
      if (name == field->name) slot = {slot.name, Slot::Kind::option, field->index};
    }
  }
  slots_ = slots.release();
}

void Binding::fill(Call& call, Arguments arguments) const {
  const Slot* slot = slots_->data();
  for (const Argument& argument : arguments) {
    if (argument.is_given) {
      operation_->require(slot->kind != Slot::Kind::unknown, slot->name,
                          " was given, but is for another operation");
      slot->kind == Slot::Kind::tensor ? call.set_list(slot->index, {argument.views, argument.bits})
                                       : call.values.set_bits(slot->index, argument.bits);
    }
    ++slot;
  }
}

void Binding::run(Runtime& runtime, Stream stream, Arguments arguments, Workspace workspace) const {
  RecentCall* const recent = RecentCall::place_for(*this, arguments);
  if (recent == nullptr) {
    Call call(*operation_);
    fill(call, arguments);
    call.workspace = workspace;
    return PreparedCall(runtime, stream, call, true).run();
  }
  if (recent->move_to(*this, arguments) && recent->prepared->holds_for(runtime, stream)) {
    recent->call->workspace = workspace;
    return recent->prepared->rerun(stream, recent->lies_apart(workspace));
  }
  recent->forget();
  Call& call = recent->call.emplace(*operation_);
  fill(call, arguments);
  for (std::size_t at = 0; at < arguments.size(); ++at) {
    if (const TensorView* copy = recent->keep(at, arguments.begin()[at]))
      call.set_list((*slots_)[at].index, {copy, 1});
  }
  call.workspace = workspace;
  recent->prepared.emplace(runtime, stream, call, true).run();
  recent->remember(*this);
}

std::size_t Binding::workspace_bytes(Runtime& runtime, Stream stream, Arguments arguments) const {
  Call call(*operation_);
  fill(call, arguments);
  return PreparedCall(runtime, stream, call).workspace_bytes();
}

void Binding::allocate(Arguments arguments, const Allocate& allocate,
                       std::initializer_list<std::pair<const char*, TensorView*>> results) const {
  Call call(*operation_);
  fill(call, arguments);
  complete_without_gpu(call);
  for (const auto& [name, result] : results) {
    const TensorLayout layout = layout_of(operation_->tensor(name), call);
    if (layout.count != 0) *result = layout.view.at(allocate(layout.view.storage_bytes()));
  }
}

}  // namespace cukiln::kit
