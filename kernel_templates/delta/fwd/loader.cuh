// The warp of `delta_chunks` that takes work from the queue, cuts it into chunks and loads them.
#pragma once

#include <cukiln/device/async_copy.cuh>
#include <cukiln/device/prefetch.cuh>
#include <cukiln/device/reduce.cuh>
#include "delta/fwd/forgetting.cuh"
#include "delta/fwd/pairing.cuh"

namespace cukiln::delta {

/// The loaders of a pair go through the same chunks, and each loads every other one.
template <class C>
struct Loader {
  /// Their boxes are one panel.
  const TensorMaps& maps;
  const Problem& problem;
  const Checkpoints& checkpoints;
  const Intermediates& intermediates;
  const Schedule& schedule;
  /// Whether a summary is only of each piece's window.
  bool takes_windows;
  // The phase before the first counts as ended, so every stage starts vacated.
  Cursor<C> cursor{.index = 0, .phase = 1};
  Cursor<C> guest{C::kOwnStages};
  bool is_own_turn = C::rank() == 0;

  CUKILN_DEVICE void run() {
    const bool has_queue = schedule.counters != nullptr;
    const auto queue = [&]() -> Queue& {
      ScheduleCounters& counters = *schedule.counters;
      return !C::kSummary ? counters.outputs : takes_windows ? counters.windows : counters.summaries;
    };
    const int takers = gridDim.x / C::kBlocks;
    const int items_per_segment = problem.value_heads * (C::kSummary ? 2 : 1);
    const int items = (has_queue ? queue().segments : problem.sequences) * items_per_segment;
    for (int item = blockIdx.x / C::kBlocks, turn = 0; item < items; ++turn) {
      const int index = item / items_per_segment;
      const Span span = has_queue ? Span{} : span_of(problem, index);
      if constexpr (C::kSummary) {
        // A summary goes to the place of the piece after it.
        load_summary(
            has_queue ? schedule.summary_segments[index] : Segment{index, span.begin, span.end, index - 1},
            item % items_per_segment / 2, item % 2 != 0);
      } else {
        load_segment(has_queue ? schedule.output_segments[index] : Segment{index, span.begin, span.end, -1},
                     item % items_per_segment);
      }
      item += takers;
      if (!has_queue) continue;
      if (lane_index() == 0 && C::rank() == 0) item = takers + atomicAdd(&queue().items_taken, 1);
      if constexpr (C::kIsPaired) item = Pairing<C>::share_item(item, turn);
      item = __shfl_sync(kFullWarp, item, 0);
    }
    const int stops = C::kPrepareWarps - is_own_turn;
    load_in_turn({kEndOfWork}, 0);
#pragma unroll 1
    for (int stop = 0; stop < stops; ++stop) load_chunk({kStop}, 0);
    if (!C::kSummary || !has_queue) check_sequences();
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
    if (takes_windows ? !may_forget(evidence_of(problem, schedule, segment.split, head))
                      : forgets<C::kHead>(problem, schedule, segment.sequence, segment.split, head))
      return;
    float* const matrices = piece_state_of<C::kHead>(problem, schedule, segment.piece + 1, head);
    ChunkHeader header{.start = of_transition ? Start::identity : Start::zero,
                       .has_values = !of_transition,
                       .head = u8(head)};
    header.batch = problem.offsets.data == nullptr ? segment.sequence : 0;
    if (takes_windows) header.evidence = &evidence_of(problem, schedule, segment.split, head);
    float* const destination = matrices + (of_transition ? C::kHead * C::kHead : 0);
    if constexpr (C::kReverse) {
      load_tokens_in_reverse(header, segment, destination);
    } else {
      load_tokens(header,
                  takes_windows ? larger(segment.begin, segment.end - schedule.window_tokens) : segment.begin,
                  segment.end, destination);
    }
  }

  CUKILN_DEVICE void load_segment(const Segment& segment, int head) {
    using State = typename C::State;
    const Span span = span_of(problem, segment.sequence);
    ChunkHeader header{
        .start = Start::piece_state, .has_values = true, .head = u8(head), .batch = span.batch};
    if (segment.piece >= 0) {
      header.source = piece_state_of<C::kHead>(problem, schedule, segment.piece, head);
    } else {
      header.source = state_of<State, C::kHead>(problem.initial, segment.sequence, head);
      header.start = header.source != nullptr ? Start::given_state : Start::zero;
    }
    if constexpr (C::kFilters) header.origin = {segment.sequence, span.begin};
    const bool is_last = C::kReverse ? segment.begin == span.begin : segment.end == span.end;
    void* const final_state =
        is_last ? state_of<State, C::kHead>(problem.final, segment.sequence, head) : nullptr;
    i64 first_intermediate = C::kKeepsStretches ? first_stretch_of(problem, segment.sequence, span) : 0;
    if (C::kKeepsIntermediates && problem.offsets.data != nullptr)
      first_intermediate = schedule.first_intermediates[segment.sequence];
    if constexpr (C::kReverse)
      return load_tokens_in_reverse(header, segment, final_state, span, first_intermediate);
    if constexpr (C::kSaves)
      return load_tokens(header, segment.begin, segment.end, final_state, span.begin, first_intermediate);

    // A checkpoint on the border of two pieces belongs to the earlier one.
    i64 passed = segment.begin == span.begin ? -1 : checkpoint_key(segment.begin - span.begin + 1, 0) - 1;
    for (int token = segment.begin; passed != kNoCheckpoint;) {
      passed = next_checkpoint(segment.sequence, passed, segment.end - span.begin);
      const bool is_end = passed == kNoCheckpoint;
      const int stop = is_end ? segment.end : span.begin + static_cast<int>(passed >> 32);
      load_tokens(header, token, stop,
                  is_end ? final_state
                         : state_of<State, C::kHead>(checkpoints.states, segment.sequence, head,
                                                     static_cast<int>(passed)),
                  span.begin, first_intermediate);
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
  CUKILN_DEVICE void load_tokens(ChunkHeader& header, int token, int end, void* destination,
                                 int sequence_begin = 0, i64 first_intermediate = 0) {
    const int key_head = header.head / problem.value_heads_per_key_head;
    bool is_first = true;
    do {
      int tokens = smaller(end - token, kChunkTokens);
      if constexpr (C::kKeepsIntermediates) {
        const int index = (token - sequence_begin) / intermediates.tokens;
        const int past = (token - sequence_begin) % intermediates.tokens;
        tokens = smaller(tokens, intermediates.tokens - past);
        header.intermediate =
            past == 0 && tokens > 0 ? intermediate_of(header, first_intermediate + index) : nullptr;
      }
      if constexpr (C::kSaves) {
        const u32 position = token - sequence_begin;
        auto* const record = record_of(header, first_intermediate + position / kStretchTokens);
        header.intermediate = position % kStretchTokens == 0 && tokens > 0 ? record : nullptr;
        header.residuals = record->residuals[position % kStretchTokens / kChunkTokens];
      }
      header.tokens = tokens;
      header.first_token = token;
      token += tokens;
      header.destination = token == end ? destination : nullptr;
      header.is_plain = !is_first && (C::kKeepsOnChain || header.intermediate == nullptr);
      load_in_turn(header, key_head);
      header.start = Start::carried, is_first = false;
    } while (token < end);
  }

  /// The same chunks, from the last to the first.
  CUKILN_DEVICE void load_tokens_in_reverse(ChunkHeader& header, const Segment& segment, void* destination,
                                            const Span& sequence = {}, i64 first_stretch = 0) {
    const int key_head = header.head / problem.value_heads_per_key_head;
    int end = segment.end;
    do {
      header.first_token = segment.begin + larger(end - segment.begin - 1, 0) / kChunkTokens * kChunkTokens;
      header.tokens = end - header.first_token;
      if constexpr (C::kKeepsStretches) {
        const u32 passed = end - sequence.begin;
        const bool ends_stretch = header.tokens > 0 && (passed % kStretchTokens == 0 || end == sequence.end);
        header.intermediate =
            ends_stretch ? record_of(header, first_stretch + (passed - 1) / kStretchTokens) : nullptr;
      }
      header.destination = header.first_token == segment.begin ? destination : nullptr;
      header.is_plain = end != segment.end && (C::kKeepsOnChain || header.intermediate == nullptr);
      load_in_turn(header, key_head);
      header.start = Start::carried, end = header.first_token;
    } while (end > segment.begin);
  }

  CUKILN_DEVICE auto* record_of(const ChunkHeader& header, i64 stretch) const {
    return static_cast<StretchRecord<C::kHead, C::kSaves>*>(intermediates.data) +
           stretch * problem.value_heads + header.head;
  }

  CUKILN_DEVICE void* intermediate_of(const ChunkHeader& header, i64 index) const {
    if (index >= intermediates.states) return report(problem.faults, FaultCause::bad_slot), nullptr;
    return static_cast<typename C::T*>(intermediates.data) +
           ((header.batch * intermediates.states + index) * problem.value_heads + header.head) * C::kHead *
               C::kHead;
  }

  CUKILN_DEVICE void load_in_turn(const ChunkHeader& header, int key_head) {
    if (is_own_turn) load_chunk(header, key_head);
    if (C::kIsPaired) is_own_turn = !is_own_turn;
  }

  CUKILN_DEVICE void load_chunk(ChunkHeader header, int key_head) {
    Stage<C>& stage = cursor.stage();
    Mbarrier& loaded = cursor.barriers().loaded;
    if (lane_index() < header.tokens) {
      const int token = header.first_token + lane_index();
      prefetch_to_l2(row_of<typename C::Beta>(problem.beta, header.batch, token, header.head));
      if (C::kScalarGate) prefetch_to_l2(row_of<typename C::G>(problem.g, header.batch, token, header.head));
    }
    cursor.barriers().vacated.wait(cursor.phase);
    cursor.advance();
    if constexpr (C::kIsPaired) header.guest_stage = guest.index, guest.advance();
    const auto for_each_panel = [&](auto copy) {
      constexpr u16 kHalf{};
      if constexpr (!C::kScalarGate) {
        constexpr int kGateChannels = 128 / sizeof(typename C::G);
#pragma unroll
        for (int panel = 0; panel < C::kGatePanels; ++panel)
          copy(stage.gates(panel), maps.g, problem.g, typename C::G{}, panel * kGateChannels, header.head);
      }
#pragma unroll
      for (int panel = 0; panel < C::kPanels; ++panel) {
        auto& [keys, queries] = stage.keys_and_queries[panel];
        copy(keys, maps.k, problem.k, kHalf, panel * 64, key_head);
        if (C::kHasQueries) copy(queries, maps.q, problem.q, kHalf, panel * 64, key_head);
        if (header.has_values)
          copy(stage.values[panel], maps.v, problem.v, kHalf, (panel ^ C::rank()) * 64, header.head);
      }
    };
    if constexpr (kUsesWgmma) {
      if (!elect_one_lane()) return;
      stage.header = header;
      if (header.tokens <= 0) return loaded.arrive();
      const int tiles = 1 + C::kHasQueries + header.has_values;
      loaded.arrive_expecting((C::kGatePanels + tiles * C::kPanels) * kPanelBytes);
      for_each_panel([&](const u8* panel, const TensorMap& map, const Rows&, auto, int channel, int head) {
        tma_load(shared_address(panel), map, loaded, channel, head, header.first_token, header.batch);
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
      loaded.arrive_after_async_copies();
      if (lane_index() != 0) return;
      stage.header = header;
      loaded.arrive();
    }
  }
};

}  // namespace cukiln::delta
