// Reading a call's sizes and dtypes from its tensors.
#include <cukiln/operation/description.hpp>

namespace cukiln::kit {

void Operation::find_readings() {
  Values::Mask settled;
  for (const TensorInfo* tensor : tensors_) {
    if (tensor->role == TensorRole::output) continue;
    const Form& first = tensor->forms.front();
    const int rank = static_cast<int>(first.shape.size());
    const auto look = [&](const auto& self, const Formula& formula, int axis, const Formula& when) -> void {
      if (formula.kind() == Formula::Kind::choose) {
        self(self, formula.operand(1), axis, when && formula.operand(0));
        self(self, formula.operand(2), axis, when && !formula.operand(0));
      }
      if (formula.kind() != Formula::Kind::field) return;
      const FieldInfo& field = formula.field();
      if (field.role != FieldRole::inferred || settled[field.index]) return;
      readings_.push_back({tensor, rank, axis, field.index, when});
      settled[field.index] = when.is(1) && (axis == Reading::kLength || !tensor->is_optional());
    };
    if (tensor->is_list) look(look, tensor->count, Reading::kLength, true);
    // With several forms, `infer` says which applies.
    if (tensor->forms.size() > 1) continue;
    for (int axis = 0; axis < rank; ++axis) look(look, first.shape[axis], axis, true);
    look(look, first.dtype, Reading::kDType, true);
  }
}

void Operation::read_results(Call& call, bool passes_all_results) const {
  Values& values = call.values;
  for (const TensorInfo* result : showing_results_) {
    const bool is_given = call.list(result->index).count != 0;
    const Form& form = result->form(values);
    for (const FieldInfo* option : result->shown_options) {
      const auto is_the_option = [option](const Formula& formula) {
        return formula.kind() == Formula::Kind::field && &formula.field() == option;
      };
      if (values.has(option->index)) continue;
      if (option->type == FieldType::flag && (is_given || passes_all_results)) {
        values.set_bits(option->index, is_given);
      } else if (is_given && option->type == FieldType::dtype) {
        // An option that overrides a dtype stays unset where it would change nothing.
        const std::int64_t dtype = to_bits(call.list(result->index)[0].dtype);
        if (is_the_option(form.dtype) || (form.dtype(values) != dtype && option->accepts(dtype)))
          values.set_bits(option->index, dtype);
      } else if (is_given) {
        const TensorView& view = call.ranked(*result, static_cast<int>(form.shape.size()));
        for (int axis = 0; axis < view.rank; ++axis) {
          if (is_the_option(form.shape[axis])) values.set_bits(option->index, view.shape[axis]);
        }
      }
      if (!values.has(option->index) && option->default_bits)
        values.set_bits(option->index, *option->default_bits);
    }
  }
}

void Operation::complete(Call& call, bool passes_all_results) const {
  Values& values = call.values;
  for (const Presence& presence : presences_) {
    values.set_bits(presence.flag,
                    presence.of_tensor ? call.list(presence.source).count != 0 : values.has(presence.source));
  }
  Values::Mask is_read;
  for (const Reading& reading : readings_) {
    const TensorList given = call.list(reading.tensor->index);
    if (is_read[reading.field] || reading.when(values) == 0) continue;
    if (reading.axis == Reading::kLength) {
      values.set_bits(reading.field, given.count);
    } else if (given.count != 0 || !reading.tensor->is_optional()) {
      const TensorView& view = call.ranked(*reading.tensor, reading.rank);
      values.set_bits(reading.field, reading.axis >= 0 ? view.shape[reading.axis] : to_bits(view.dtype));
    } else {
      continue;
    }
    is_read[reading.field] = true;
  }
  read_results(call, passes_all_results);
  infer(call);
  for (const FieldInfo* info : per_call_fields_) check_field(*info, values);
}

}  // namespace cukiln::kit
