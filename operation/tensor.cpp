#include <cukiln/operation/description.hpp>

namespace cukiln::kit {

Tensor Tensor::optional(const char* flag) const {
  const Flag is_given = operation_->declare_presence(flag, info_->name, index_, true);
  info_->presence = &is_given.info();
  return when(is_given);
}

Tensor Tensor::normal(double mean, double deviation) const {
  return drawn([=](const TensorView& view, const Call&, host::Random& random) {
    random.fill_normal(view, mean, deviation);
  });
}

Tensor Tensor::uniform(double low, double high) const {
  return drawn([=](const TensorView& view, const Call&, host::Random& random) {
    random.fill_uniform(view, low, high);
  });
}

Tensor Tensor::integers(const Formula& low, const Formula& high) const {
  return drawn([=](const TensorView& view, const Call& call, host::Random& random) {
    random.fill_integers(view, low(call), high(call));
  });
}

std::string TensorInfo::layout_text() const {
  const FieldInfo as_dtype{.type = FieldType::dtype};
  const auto listed = [](const Shape& sizes) {
    std::string text;
    for (const Formula& size : sizes) text += concat(text.empty() ? "" : ", ", size.text());
    return concat("(", text, ")");
  };
  std::string text;
  for (const Form& form : forms) {
    const unsigned all = (1U << form.shape.size()) - 1;
    if (!text.empty()) text += concat("; if ", form.when.text(), ": ");
    const std::string kind = concat(form.dtype.text(&as_dtype), " ", listed(form.shape));
    text += text.starts_with(kind) ? "the same" : kind;
    if (!form.strides.empty()) text += concat(", strides ", listed(form.strides));
    if (form.free_axes != 0 && (form.free_axes == all || form.free_axes == all >> 1)) {
      text += form.free_axes == all ? ", any strides" : ", any row stride";
    } else {
      for (std::size_t axis = 0; axis < form.shape.size(); ++axis) {
        if ((form.free_axes >> axis & 1) != 0) text += concat(", any stride ", axis);
      }
    }
    if (!form.alignment.is(1)) text += concat(", aligned to ", form.alignment.text());
  }
  return text;
}

TensorLayout layout_of(const TensorInfo& tensor, const Values& values) {
  TensorLayout layout{.count = tensor.count(values)};
  if (layout.count == 0) return layout;
  const Form& form = tensor.form(values);
  TensorView& view = layout.view;
  view.dtype = from_bits<DType>(form.dtype(values));
  view.rank = 0;
  for (const Formula& size : form.shape) view.shape[view.rank++] = size(values);
  view.pack();
  for (int axis = 0; const Formula& stride : form.strides) view.strides[axis++] = stride(values);
  layout.free_axes = form.free_axes;
  layout.alignment = static_cast<int>(form.alignment(values));
  return layout;
}

}  // namespace cukiln::kit
