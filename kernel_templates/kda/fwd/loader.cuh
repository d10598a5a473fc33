// The two warps of `kda_chunks` that move tokens: one takes work from the queue, cuts it into chunks and
// loads them, and the other stores their outputs.
#pragma once

#include <cukiln/device/async_copy.cuh>
#include <cukiln/device/reduce.cuh>
#include <cukiln/device/tma.cuh>
#include "kda/fwd/stage.cuh"

namespace cukiln::kda {

/// Boxes of one panel.
template <class C>
struct Loader {
  const TensorMaps& maps;
  const Problem& problem;
  const Checkpoints& checkpoints;
  const Schedule& schedule;
  // The phase before the first counts as ended, so every stage starts vacated.
  Cursor<C> cursor{.index = 0, .phase = 1};

  CUKILN_DEVICE void run() {
    Queue& queue = C::kSummary ? schedule.counters->summaries : schedule.counters->outputs;
    const Segment* segments = C::kSummary ? schedule.summary_segments : schedule.output_segments;
    const int items_per_segment = problem.value_heads * (C::kSummary ? 2 : 1);
    const int items = queue.segments * items_per_segment;
    for (int item = blockIdx.x; item < items;) {
      const Segment segment = segments[item / items_per_segment];
      if constexpr (C::kSummary) {
        load_summary(segment, item % items_per_segment / 2, item % 2 != 0);
      } else {
        load_segment(segment, item % items_per_segment);
      }
      if (lane_index() == 0) item = gridDim.x + atomicAdd(&queue.items_taken, 1);
      item = __shfl_sync(kFullWarp, item, 0);
    }
#pragma unroll 1
    for (int warp = 0; warp < C::kPrepareWarps; ++warp) load_chunk({.tokens = -1}, 0);
    if constexpr (!C::kSummary) check_sequences();
  }

 private:
  /// The blocks share this, while their last chunks are worked on.
  CUKILN_DEVICE void check_sequences() const {
#pragma unroll 1
    for (int sequence = blockIdx.x * kWarpSize + lane_index(); sequence < problem.sequences;
         sequence += gridDim.x * kWarpSize) {
      check_span(problem, sequence);
      const Span span = span_of(problem, sequence);
      if (span.begin == span.end) continue;
      check_slot(problem, problem.initial, sequence);
      check_slot(problem, problem.final, sequence);
#pragma unroll 1
      for (int column = 0; column < checkpoints.positions.columns; ++column) {
        if (u64(integer_at(checkpoints.positions, sequence, column)) <= u64(span.end - span.begin))
          check_slot(problem, checkpoints.states, sequence, column);
      }
    }
  }

  /// A piece is linear in the state: from the identity and without values, it leaves its transition.
  CUKILN_DEVICE void load_summary(const Segment& segment, int head, bool of_transition) {
    float* const matrices = piece_state_of<C::kHead>(problem, schedule, segment.piece, head);
    ChunkHeader header{.start = of_transition ? Start::identity : Start::zero, .has_values = !of_transition};
    header.head = head;
    load_tokens(header, problem.offsets.data == nullptr ? segment.sequence : 0, segment.begin, segment.end,
                matrices + (of_transition ? C::kHead * C::kHead : 0));
  }

  CUKILN_DEVICE void load_segment(const Segment& segment, int head) {
    using State = typename C::State;
    const Span span = span_of(problem, segment.sequence);
    ChunkHeader header{.start = Start::piece_state, .has_values = true, .head = head};
    if (segment.piece >= 0) {
      header.source = piece_state_of<C::kHead>(problem, schedule, segment.piece, head);
    } else {
      header.source = state_of<State, C::kHead>(problem.initial, segment.sequence, head);
      header.start = header.source != nullptr ? Start::given_state : Start::zero;
    }
    void* const final_state =
        segment.end == span.end ? state_of<State, C::kHead>(problem.final, segment.sequence, head) : nullptr;

    // A checkpoint on the border of two pieces belongs to the earlier one.
    i64 passed = segment.begin == span.begin ? -1 : checkpoint_key(segment.begin - span.begin + 1, 0) - 1;
    for (int token = segment.begin; passed != kNoCheckpoint;) {
      passed = next_checkpoint(segment.sequence, passed, segment.end - span.begin);
      const bool is_last = passed == kNoCheckpoint;
      const int stop = is_last ? segment.end : span.begin + static_cast<int>(passed >> 32);
      load_tokens(header, span.batch, token, stop,
                  is_last ? final_state
                          : state_of<State, C::kHead>(checkpoints.states, segment.sequence, head,
                                                      static_cast<int>(passed)));
      token = stop;
    }
  }

  static constexpr i64 kNoCheckpoint = ~u64{0} >> 1;
  static CUKILN_DEVICE i64 checkpoint_key(i64 position, int column) { return position << 32 | column; }

  /// The least key above `passed` among the sequence's checkpoints up to `last_position`.
  CUKILN_DEVICE i64 next_checkpoint(int sequence, i64 passed, int last_position) const {
    if (checkpoints.positions.columns == 0) return kNoCheckpoint;
    i64 least = kNoCheckpoint;
#pragma unroll 1
    for (int column = lane_index(); column < checkpoints.positions.columns; column += kWarpSize) {
      const i64 position = integer_at(checkpoints.positions, sequence, column);
      const bool is_wanted = position >= 0 && position <= last_position &&
                             state_of<typename C::State, C::kHead>(checkpoints.states, sequence, 0, column);
      if (is_wanted && checkpoint_key(position, column) > passed) {
        least = min(least, checkpoint_key(position, column));
      }
    }
    return -reduce_lanes(-least, Max{});
  }

  /// At least one chunk, the last of which sends the state to `destination`.
  CUKILN_DEVICE void load_tokens(ChunkHeader& header, int batch, int token, int end, void* destination) {
    const int key_head = header.head / problem.value_heads_per_key_head;
    header.batch = batch;
    do {
      header.tokens = smaller(end - token, kChunkTokens);
      header.first_token = token;
      token += header.tokens;
      header.destination = token == end ? destination : nullptr;
      load_chunk(header, key_head);
      header.start = Start::carried;
    } while (token < end);
  }

  CUKILN_DEVICE void load_chunk(const ChunkHeader& header, int key_head) {
    Stage<C>& stage = cursor.stage();
    stage.vacated.wait(cursor.phase);
    cursor.advance();
    const auto for_each_panel = [&](auto copy) {
      constexpr int kGateChannels = 128 / sizeof(typename C::G);
#pragma unroll
      for (int panel = 0; panel < C::kGatePanels; ++panel) {
        copy(stage.gates(panel), maps.g, problem.g, typename C::G{}, panel * kGateChannels, header.head);
      }
#pragma unroll
      for (int panel = 0; panel < C::kPanels; ++panel) {
        auto& [keys, queries] = stage.keys_and_queries[panel];
        copy(keys, maps.k, problem.k, bf16{}, panel * 64, key_head);
        if (!C::kSummary) copy(queries, maps.q, problem.q, bf16{}, panel * 64, key_head);
        if (header.has_values) copy(stage.values[panel], maps.v, problem.v, bf16{}, panel * 64, header.head);
      }
    };
    if constexpr (kUsesWgmma) {
      if (!elect_one_lane()) return;
      stage.header = header;
      if (header.tokens <= 0) return stage.loaded.arrive();
      const int tiles = 1 + !C::kSummary + header.has_values;
      stage.loaded.arrive_expecting((C::kGatePanels + tiles * C::kPanels) * kPanelBytes);
      for_each_panel([&](const u8* panel, const TensorMap& map, const Rows&, auto, int channel, int head) {
        tma_load(shared_address(panel), map, stage.loaded, channel, head, header.first_token, header.batch);
      });
    } else {
      for_each_panel([&](const u8* panel, const TensorMap&, const Rows& rows, auto element, int channel,
                         int head) {
        const int piece = lane_index() % 8;
        for (int row = lane_index() / 8; row < header.tokens; row += 4) {
          const auto* source =
              row_of<decltype(element)>(rows, header.batch, header.first_token + row, head) + channel;
          copy_async_16(shared_address(panel) + swizzle128(row, piece), source + piece * 16 / sizeof element);
        }
      });
      stage.loaded.arrive_after_async_copies();
      if (lane_index() != 0) return;
      stage.header = header;
      stage.loaded.arrive();
    }
  }
};

/// Plain stores, because TMA cannot stop at the end of a sequence that another follows.
template <class C>
CUKILN_DEVICE void store_outputs(const Problem& problem) {
  constexpr int kPieces = C::kHead / 8;
  constexpr int kRowsAtOnce = kWarpSize / kPieces;
  const int first_row = lane_index() / kPieces;
  const int piece = lane_index() % kPieces;
  for (Cursor<C> cursor;; cursor.advance()) {
    Stage<C>& stage = cursor.stage();
    stage.computed.wait(cursor.phase);
    const int tokens = stage.header.tokens;
    if (tokens < 0) return;
    if constexpr (C::kSummary) {
      stage.vacated.arrive();
    } else {
      Vector<u32, 4> runs[kChunkTokens / kRowsAtOnce];
#pragma unroll
      for (int i = 0; i < kChunkTokens / kRowsAtOnce; ++i) {
        const u8* run = stage.values[piece / 8] + swizzle128(first_row + i * kRowsAtOnce, piece % 8);
        runs[i] = load<4>(reinterpret_cast<const u32*>(run));
      }
      const ChunkHeader& header = stage.header;
      bf16* out = row_of<bf16>(problem.out, header.batch, header.first_token, header.head) +
                  first_row * problem.out.token_stride + piece * 8;
      // TMA will overwrite the outputs that ordinary stores have put here.
      if constexpr (kUsesWgmma) fence_async_proxy();
      stage.vacated.arrive();
#pragma unroll
      for (int i = 0; i < kChunkTokens / kRowsAtOnce; ++i, out += kRowsAtOnce * problem.out.token_stride) {
        if (first_row + i * kRowsAtOnce < tokens) store_global(reinterpret_cast<u32*>(out), runs[i]);
      }
    }
  }
}

}  // namespace cukiln::kda
