// The parts that this family's descriptions are made of.
#pragma once

#include "common/quantiser_reference.hpp"
#include "common/scales.hpp"
#include "quant/patches.hpp"

namespace cukiln::quant {

inline constexpr std::initializer_list<DType> kPlain = {DType::bf16, DType::f16, DType::f32};

inline BlockSize block_of(i64 rows, i64 columns) {
  return {static_cast<int>(rows), static_cast<int>(columns)};
}

/// Whether the lanes of a warp can hold a group of this many columns.
constexpr bool is_lane_group(i64 columns) {
  return columns == 16 || columns == 32 || columns == 64 || columns == 128;
}

/// The rows and columns that share a scale, as formulas.
struct Block {
  Block(Formula down, Formula across) : rows(std::move(down)), columns(std::move(across)) {}
  Block(const Field<BlockSize>& field)
      : rows("block rows", [field](const Values& values) { return values[field][0]; }),
        columns("block columns", [field](const Values& values) { return values[field][1]; }) {}

  BlockSize operator()(const Values& values) const { return block_of(rows(values), columns(values)); }

  Formula rows, columns;
};

/// For a cast that has one format, and that takes its name all the same.
inline Field<Format> only_e4m3(Operation& op) {
  return op.option<Format>("fmt", "The format of out").one_of({e4m3}).defaults_to(e4m3);
}

struct Rounding {
  explicit Rounding(Operation& owner) : op(owner) {}

  Operation& op;
  Flag is_stochastic = op.flag("stochastic_rounding", "Round up or down at random, without bias");
  Size seed = op.integer("seed", "Equal inputs round alike under one seed, so change it at each step")
                  .per_call()
                  .at_most(0xFFFFFFFF)
                  .defaults_to(0);

  std::optional<u32> seed_of(const Call& call) const {
    return call[is_stochastic] ? std::optional<u32>(call[seed]) : std::nullopt;
  }
};

/// The matrix `x`, whose rows hold `parts` runs of `hidden` values.
struct CastInput {
  CastInput(Operation& owner, std::initializer_list<DType> dtypes, i64 row_parts = 1,
            bool is_overwritten = false);

  void infer(Call& call) const;
  /// Refuses a row that is not whole bytes of e2m1 or whole words of e5m6.
  void check_row(const Plan& plan, DType type) const;
  void check_group(const Plan& plan, i64 group) const;

  /// The last size of a tensor with this many values in a row.
  static Formula stored(const Formula& dtype, const Formula& values);
  Shape scale_shape(const Block& block) const {
    return {ceil_div(num_tokens, block.rows), ceil_div(hidden, block.columns)};
  }
  Tensor result(const char* name, const char* doc, const Formula& type) const {
    return op.output(name, doc, type, {num_tokens, stored(type, hidden)}).aligned(16);
  }

  std::string type(const Plan& plan, Patches::Variant variant, bool evicts_first = false) const {
    return input_type(plan[dtype], plan[hidden], variant.is_aligned(), evicts_first);
  }
  Patches::Variant choose(const Call& call, const Launches& launches) const {
    return Patches::choose(launches, call[num_tokens], alignment_of(call[x]) >= 16);
  }
  /// Appends the number of rows to the arguments.
  template <class... Args>
  void launch(const Call& call, Launches& launches, Patches::Variant variant, const Args&... args) const {
    launches.add(variant.id, variant.patch.launch(call[num_tokens], call[hidden]), args...,
                 call.narrow(num_tokens));
  }
  reference::Area area(const Call& call) const { return reference::whole(call[num_tokens], call[hidden]); }

  /// The quantiser with the caller's scales.
  void prepare_with_scales(Plan& plan, Format format, BlockSize block,
                           const char* storage = "ScaleStorage::f32") const;
  void bind_with_scales(const Call& call, Launches& launches, const Tensor& sf, const Tensor& out) const {
    launch(call, launches, choose(call, launches), matrix_of(call[x]), matrix_of(call[out]),
           scales_of(call[sf]));
  }

  Operation& op;
  i64 parts;
  Size num_tokens = op.count("num_tokens", "Rows").at_most(kMaxRows).usual(8001);
  Size hidden = op.size("hidden", "Values in a row").at_most(kMaxColumns).usual(7168);
  Formula columns = hidden * parts;
  Type dtype;
  Tensor x;
};

enum class ScaleLayout { row, col, packed, ue8m0, token_packed, e4m3 };

/// The scales that come with a quantised `x`.
struct InputScales {
  InputScales(const CastInput& of, const Formula& rows, Block shared_by, const Formula& when = true);

  void infer(Call& call) const;
  /// The device type of `elements` under these scales.
  std::string source_type(const Plan& plan, const std::string& elements, bool is_dense = false) const;
  ScaledData<> source(const Call& call) const { return {matrix_of(call[x]), scales_of(call[tensor])}; }
  /// On the CPU: each element's scale, and its value.
  reference::Matrix scales(const Call& call) const;
  reference::Matrix dequantised(const Call& call) const;

  Tensor x;
  Formula columns;
  Block block;
  Field<ScaleLayout> layout;
  Tensor tensor;
};

/// The results of a cast that can also give only its scales, or take the caller's.
struct ThreeWayResults {
  ThreeWayResults(const CastInput& input, Block shared_by) : in(input), block(std::move(shared_by)) {}

  const CastInput& in;
  Block block;
  Field<Format> fmt = in.op.option<Format>("fmt", "The format of out").usual(e4m3);
  ResultScales scales{in.op};
  AmaxFloor floor{in.op};
  Flag sf_only = in.op.flag("sf_only", "Give only the scales");
  Type out_dtype = in.op.option<DType>("out_dtype", "The dtype that holds e2m1; i8 if absent")
                       .one_of({DType::i8, DType::e2m1})
                       .optional()
                       .per_call();
  Tensor sf = declare_sf();
  Tensor out = declare_out();
  Tensor out_sf = scales.declare(in.scale_shape(block)).when(!sf.given());

  Tensor declare_sf() const;
  Tensor declare_out() const;
  /// Declares the three forms. `first` and `last` are Python's positional parameters on either side of `sf`.
  void sign(const std::string& options, const std::string& first, const std::string& last) const;
  /// False if it has listed the kernels for the caller's scales.
  bool prepare(Plan& plan) const;
  float amax_floor(const Call& call) const { return floor(call, call[fmt], call[scales.dtype]); }
  void reference(const Call& call, const reference::Matrix& input_scale = {},
                 std::optional<u32> seed = {}) const;
};

}  // namespace cukiln::quant
