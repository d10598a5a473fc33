// How the two blocks of a pair hand each other prepared chunks.
//
// A block's n-th own chunk goes to its partner's guest stage n mod kGuestStages, once the partner has invited
// it.
#pragma once

#include <cukiln/device/cluster.cuh>
#include <cukiln/device/tma.cuh>
#include "delta/fwd/stage.cuh"

namespace cukiln::delta {

template <class C>
struct Pairing {
  static constexpr int kOperandBytes = Stage<C>::kOperandPanels * kPanelBytes;
  static constexpr int kSentBytes = kOperandBytes + kPanelBytes + kStageNoteBytes;

  static CUKILN_DEVICE int partner() { return C::rank() ^ 1; }

  /// By one thread for each stage.
  static CUKILN_DEVICE void invite_first_chunks(int index, StageBarriers& barriers) {
    if (index < C::kGuestStages) barriers.invited.arrive();
    if (index >= C::kOwnStages) barriers.prepared.arrive_expecting(kSentBytes);
  }

  /// By the warp that prepared the chunk. The partner gets the second half of v.
  static CUKILN_DEVICE void send(const Cursor<C>& cursor, int guest_stage) {
    Shared<C>& shared = dynamic_shared<Shared<C>>();
    cursor.barriers().invited.wait(cursor.phase);
    __syncwarp();
    if (!elect_one_lane()) return;
    const Stage<C>&from = cursor.stage(), &to = shared.stages[guest_stage];
    const Mbarrier& delivered = shared.barriers[guest_stage].prepared;
    copy_to_block(partner(), &to, &from, kOperandBytes, delivered);
    copy_to_block(partner(), to.values[0], from.values[1], kPanelBytes, delivered);
    copy_to_block(partner(), to.decays, from.decays, kStageNoteBytes, delivered);
  }

  /// By the storing warp, once it has read a guest's outputs. `sender` follows the partner's own ring.
  static CUKILN_DEVICE void release(StageBarriers& guest, const Cursor<C>& sender) {
    __syncwarp();
    if (!elect_one_lane()) return;
    guest.prepared.arrive_expecting(kSentBytes);
    sender.barriers().vacated.arrive_in_block(partner());
    Cursor<C>{(sender.index + C::kGuestStages) % C::kOwnStages}.barriers().invited.arrive_in_block(partner());
  }

  /// The `turn`-th item from the queue, which the first block has in its lane 0.
  static CUKILN_DEVICE int share_item(int item, u32 turn) {
    Shared<C>& shared = dynamic_shared<Shared<C>>();
    Mbarrier& delivered = shared.mail_delivered[turn % kMailboxes];
    int& mailbox = shared.mail[turn % kMailboxes];
    if (lane_index() != 0) return item;
    if (C::rank() == 0) return store_in_block(partner(), mailbox, item, delivered), item;
    delivered.arrive_expecting(sizeof item);
    delivered.wait(turn / kMailboxes);
    return mailbox;
  }
};

}  // namespace cukiln::delta
