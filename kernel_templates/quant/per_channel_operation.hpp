// What the operations that run per_channel_cast.cu share. They differ in their source.
#pragma once

#include "quant/cast_operation.hpp"
#include "quant/reference.hpp"

namespace cukiln::quant {

class PerChannelOperation : public CastOperation {
 public:
  TensorField out = output("out", "e4m3 values");
  TensorField out_sf = output("out_sf", "Scales, one for each column of each group of rows");

  Field<std::int64_t> num_per_tokens =
      option<std::int64_t>("num_per_tokens", "Rows that share a scale").one_of({32, 64, 128}).usual(128);
  Field<bool> round_sf = round_option();

  template <class Options>
  void run(Runtime& runtime, Stream stream, Call& call, const TensorView& values, const Options& options,
           const TensorView& codes, const TensorView& scales) const {
    call.set(x, values);
    call.set(num_per_tokens, options.num_per_tokens);
    call.set(round_sf, options.round_sf);
    call.set(out, codes);
    call.set(out_sf, scales);
    detail::run(runtime, stream, call);
  }

 protected:
  PerChannelOperation(const char* name, const char* summary, std::initializer_list<DType> dtypes)
      : CastOperation(name, summary, dtypes) {
    num_tokens.usual(8064);
  }

  virtual bool transposes(const Values& values) const = 0;

  void state_results(Layouts& layouts) const {
    const Extent rows = layouts.extent(num_tokens);
    if (transposes(layouts.values)) {
      layouts.set(out, DType::e4m3, {layouts[hidden], rows}).aligned(16);
    } else {
      state_result(layouts, out, DType::e4m3);
    }
    set_scales(layouts, out_sf, ScaleLayout::row, rows, layouts[hidden],
               block_of(layouts[num_per_tokens], 1));
  }

  /// `source_type(is_aligned)` names the source.
  template <class SourceType>
  void list_variants(Plan& plan, const Patches& patches, SourceType source_type) const {
    patches.list(plan, [&](Patches::Variant variant) {
      plan.add(variant.id, "quant/per_channel_cast.cu", "per_channel_cast", source_type(variant.is_aligned()),
               output_type(DType::e4m3, plan[hidden]), variant.patch.type(plan[hidden]), plan[num_per_tokens],
               plan[round_sf], transposes(plan.values()));
    });
  }

  template <class Source>
  void launch(const Call& call, Launches& launches, const Source& source, bool is_aligned) const {
    const std::int64_t rows = call[num_tokens];
    const auto variant = Patches::choose(launches, rows, is_aligned);
    launches.add(variant.id, variant.patch.launch(rows, call[hidden]), source, MatrixArgument(call[out]),
                 ScalesArgument(call[out_sf]), row_count(rows));
  }

  void quantise_on_host(const Call& call, const reference::Matrix& value) const {
    TensorView codes = call[out];
    if (transposes(call.values)) std::swap(codes.strides[0], codes.strides[1]);
    reference::Quantiser{e4m3, block_of(call[num_per_tokens], 1), call[round_sf]}(
        reference::whole(call[num_tokens], call[hidden]), value, codes, call[out_sf]);
  }
};

}  // namespace cukiln::quant
