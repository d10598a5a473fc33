#include "common/scales.hpp"
#include "norm/rows.hpp"

namespace cukiln::norm {
namespace {

struct RmsForward final : Operation {
  Size num_tokens = count("num_tokens", "Rows").at_most(std::numeric_limits<int>::max()).usual(8001);
  Size batch = count("batch", "Matrices, if the tensors have three sizes").at_most(65535).defaults_to(1);
  Flag batched = inferred<bool>("batched", "Whether they have").defaults_to(false);
  Size hidden = hidden_size(*this);
  Type dtype = row_dtype(*this);
  Real eps = real("eps", "Added to the mean square").defaults_to(1e-6);
  Real out_scale = out_scale_option(*this);
  Flag is_zero_centred = zero_centred_option(*this);
  Flag with_rstd = flag("with_rstd", "Also write rstd");
  Flag with_out_bf16 = flag("with_out_bf16", "Also write out_bf16");
  Size num_per_channels =
      integer("num_per_channels", "Write e4m3 in place of out, with a scale for this many columns")
          .one_of({16, 32, 64, 128})
          .optional();
  ResultScales scales{*this};
  AmaxFloor floor{*this};
  Size block_m =
      integer("mega_moe_block_m", "The rows in a block of mega_moe_sf").between(1, 1 << 20).optional();
  Size thread_runs = thread_runs_tunable(*this);
  Formula casts = is_set(num_per_channels);
  Formula groups = ceil_div(hidden, or_else(num_per_channels, 128));

  Tensor x = rows(input("x", "Values", dtype, {num_tokens, hidden}));
  Tensor weight = input("weight", "A gain for each column", dtype, {hidden}).optional().usually_given();
  Tensor residual = rows(input("residual", "Added to x first", dtype, {num_tokens, hidden})).optional();
  Tensor out = rows(output("out", "The normalised rows", dtype, {num_tokens, hidden})).when(!casts).may_be(x);
  Tensor rstd = output("rstd", "The inverse RMS", DType::f32, {num_tokens})
                    .or_when(batched, DType::f32, {batch, num_tokens})
                    .when(with_rstd)
                    .shows(with_rstd);
  Tensor residual_out = rows(output("residual_out", "x + residual", dtype, {num_tokens, hidden}))
                            .when(residual.given())
                            .may_be(residual)
                            .may_be(x);
  Tensor out_fp8 =
      rows(output("out_fp8", "What out would be, quantised", DType::e4m3, {num_tokens, hidden})).when(casts);
  Tensor out_sf = declare_scales().when(casts);
  Tensor out_bf16 = rows(output("out_bf16", "What out would be, as bf16", DType::bf16, {num_tokens, hidden}))
                        .when(with_out_bf16)
                        .shows(with_out_bf16);
  Formula interleaved_rows = ceil_div(num_tokens, or_else(block_m, 1)) * round_up(or_else(block_m, 1), 128);
  Tensor mega_moe_sf =
      inout("mega_moe_sf", "Also gets the packed scales, with the rows of each block interleaved", DType::i32,
            {interleaved_rows, ceil_div(groups, 4)})
          .strided({1, interleaved_rows})
          .any_strides()
          .when(is_set(block_m));

  RmsForward()
      : Operation("norm.rms_fwd",
                  "RMS normalisation, with an optional residual and an optional cast to e4m3") {
    batch.derived(3, batched);
    cpp("(x, weight, RmsOptions options{eps, out_scale, residual, num_per_channels, " + kScaleFlags +
        ", sf_clamp_min, mega_moe_sf, mega_moe_block_m, zero_centred}, RmsOutputs outputs{out, rstd, "
        "residual_out, "
        "out_fp8, out_sf, out_bf16})");
    python(
        "(x, weight, eps, residual) -> out, rstd, residual_out as tuple[Tensor, Tensor | None, Tensor | "
        "None]; num_per_channels = None; with_out_bf16 = None; mega_moe_block_m = None; mega_moe_sf = None; "
        "use_tma_aligned_col_major_sf = None; round_sf = None; use_packed_ue8m0 = None; sf_dtype = None; "
        "sf_clamp_min = None");
    python(
        "*_and_cast(x, weight, eps, residual, num_per_channels = 128) -> (out_fp8, out_sf), out_bf16, rstd, "
        "residual_out as tuple[tuple[Tensor, Tensor], Tensor | None, Tensor | None, Tensor | None]");
    const std::string packed = " round_sf=true use_packed_ue8m0=true";
    examples({"num_tokens=33 hidden=2568 has_residual=true with_rstd=true zero_centred=true out_scale=0.3",
              "num_tokens=5 hidden=201 dtype=f32 has_weight=false batched=true batch=2 with_rstd=true",
              "num_tokens=3 hidden=16384 dtype=f16 num_per_channels=128 with_out_bf16=true",
              "num_tokens=201 hidden=160 num_per_channels=32 mega_moe_block_m=192" + packed,
              "num_tokens=7 hidden=200 dtype=f32 num_per_channels=32 batched=true batch=3 has_residual=true "
              "use_tma_aligned_col_major_sf=true" +
                  packed});
  }

  Tensor rows(const Tensor& matrix) const {
    return matrix.any_row_stride()
        .or_when(batched, matrix.info().forms.front().dtype, {batch, num_tokens, hidden})
        .any_row_stride();
  }

  Tensor declare_scales() {
    const Formula width = choose(scales.flags.packed, ceil_div(groups, 4), groups),
                  height = round_up(num_tokens, scales.rows_in_16_bytes);
    return scales.declare({num_tokens, groups})
        .or_when(batched, scales.stored_dtype, {batch, num_tokens, width})
        .any_row_stride()
        .or_when(batched && scales.flags.column_major, scales.stored_dtype, {batch, num_tokens, width})
        .strided({height * width, 1, height})
        .any_strides();
  }

  void infer(Call& call) const override {
    call.set(batched, call[x].rank == 3);
    const TensorView& given = call.ranked(x, call[batched] ? 3 : 2);
    call.set(batch, call[batched] ? given.shape[0] : 1);
    call.set(num_tokens, given.shape[given.rank - 2]);
    call.set(hidden, given.shape[given.rank - 1]);
    call.set(dtype, given.dtype);
  }

  void prepare(Plan& plan) const override {
    scales.check(plan);
    require(!plan.has(block_m) || (plan.has(out_fp8) && plan[scales.flags.round] && !plan[batched]),
            "mega_moe_sf needs num_per_channels, round_sf and an x of two sizes");
    const i64 threads =
        threads_of_row(runs_of_row(plan[hidden], plan[dtype]),
                       plan.get_or(thread_runs, plan[dtype] != DType::f32 && plan.has(residual) ? 2 : 4));
    plan.keep(threads);
    for (const bool is_aligned : {false, true}) {
      plan.add(static_cast<int>(is_aligned), "rms_fwd",
               device_type("cukiln::norm::Row", plan[dtype], plan[hidden], threads, is_aligned,
                           plan[is_zero_centred]),
               plan.has(weight), plan.has(residual), plan.has(out), plan[with_out_bf16],
               device_type("Cast", plan[num_per_channels], plan[scales.flags.round], scales.storage(plan),
                           plan[block_m]));
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(
        static_cast<int>(are_aligned(call, {x, weight, residual, out, residual_out, out_fp8, out_bf16})),
        {.grid = {call[num_tokens], call[batch]}, .block = launches.kept<i64>()},
        ForwardArguments{rows_of(call[x]), rows_of(call[residual]), rows_of(call[residual_out]),
                         rows_of(call[out]), rows_of(call[out_bf16]), rows_of(call[out_fp8]),
                         call.data(weight), call.data(rstd), scales_of(call[out_sf]),
                         rows_of(call[out_sf]).batch_stride * size_of(call[out_sf].dtype),
                         scales_of(call[mega_moe_sf]), static_cast<u32>(call[num_tokens]), call.narrow(eps),
                         call.narrow(out_scale), floor(call, quant::e4m3, call[scales.dtype])});
  }

  void reference(const Call& call) const override {
    for (i64 matrix = 0; matrix < call[batch]; ++matrix) {
      for (i64 token = 0; token < call[num_tokens]; ++token) reference_row(call, matrix, token);
    }
  }

  void reference_row(const Call& call, i64 matrix, i64 token) const {
    const auto of = [&](const Tensor& tensor) {
      const TensorView& view = call[tensor];
      if (view.rank != 3) return view;
      return TensorView(static_cast<char*>(view.data) + matrix * view.strides[0] * size_of(view.dtype),
                        view.dtype, {view.shape[1], view.shape[2]}, {view.strides[1], view.strides[2]});
    };
    std::vector<float> row(call[hidden]);
    const auto write = [&](const Tensor& tensor) {
      const host::Elements to(of(tensor));
      for (i64 column = 0; to && column < call[hidden]; ++column) to.set(row[column], token, column);
    };
    const host::Elements given(of(x)), added(of(residual)), gain(call[weight]);
    double squares = 0;
    for (i64 column = 0; column < call[hidden]; ++column) {
      row[column] =
          host::round_to(call[dtype], given.get(token, column) + (added ? added.get(token, column) : -0.0F));
      squares += double{row[column]} * row[column];
    }
    write(residual_out);
    const double factor = 1 / std::sqrt(squares / static_cast<double>(call[hidden]) + call[eps]);
    if (call.has(rstd))
      static_cast<float*>(call.data(rstd))[matrix * call[num_tokens] + token] = static_cast<float>(factor);
    for (i64 column = 0; column < call[hidden]; ++column)
      row[column] = host::round_to(
          call[dtype],
          static_cast<float>(row[column] * factor *
                             (gain ? gain.get(column) + (call[is_zero_centred] ? 1.0 : 0.0) : 1) *
                             call[out_scale]));
    write(out), write(out_bf16);
    if (!call.has(out_fp8)) return;
    const quant::reference::Quantiser quantise{quant::e4m3,
                                               {1, call.narrow(num_per_channels)},
                                               call[scales.flags.round],
                                               floor(call, quant::e4m3, call[scales.dtype])};
    const auto value = [&](i64, i64 column) { return row[column]; };
    quantise({token, token + 1, 0, call[hidden]}, value, of(out_fp8), of(out_sf));
    if (!call.has(mega_moe_sf)) return;
    const i64 place = token % call[block_m];
    const i64 moved = token / call[block_m] * round_up(call[block_m], 128) + place / 128 * 128 +
                      4 * (place % 32) + place % 128 / 32;
    quantise({moved, moved + 1, 0, call[hidden]}, value, {}, call[mega_moe_sf]);
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    if (tensor.index == rstd.index()) return {.relative = 1e-6};
    if (tensor.index == out.index()) return rounded_to(values[dtype]);
    if (tensor.index == out_bf16.index()) return rounded_to(DType::bf16);
    // A last-place difference in the norm can tip a value over, and with it a scale.
    if (tensor.index == out_fp8.index())
      return {.relative = 0.125, .absolute = 0x1p-9, .inexact_share = 2e-3};
    return tensor.index == out_sf.index() && !values[scales.flags.round] ? rounded_to(values[dtype])
                                                                         : host::Tolerance{};
  }
};

const Registered<RmsForward> kRmsForward;

}  // namespace
}  // namespace cukiln::norm
