#pragma once

#include <bit>
#include <cukiln/operation/binding.hpp>
#include <cukiln/operation/dispatch.hpp>
#include <utility>

namespace cukiln::kit {

/// A call that passed its checks. Layers and steps repeat it with other addresses, and then need not be
/// inferred, planned and checked again.
class RecentCall {
 public:
  /// This thread's place for such a call; null for one that does not fit, or while the thread ends.
  static RecentCall* place_for(const Binding& binding, Binding::Arguments arguments) {
    if (arguments.size() > kMostArguments) return nullptr;
    auto hash = reinterpret_cast<std::uintptr_t>(&binding);
    for (const Argument& argument : arguments) {
      if (argument.views == nullptr || !argument.is_given) continue;
      if (argument.bits != 1) return nullptr;
      hash = hash * 31 + argument.views->strides[0];
    }
    thread_local RecentCall* table = nullptr;
    if (table == nullptr) make_table(table);
    return table == nullptr ? nullptr : table + (hash * 0x9E3779B97F4A7C15 >> (64 - kTableBits));
  }

  /// Takes the addresses if nothing else differs, and each is as well aligned.
  bool move_to(const Binding& binding, Binding::Arguments arguments) {
    if (binding_ != &binding) return false;
    Kept* kept = kept_;
    for (const Argument& argument : arguments) {
      if (argument.is_given != kept->is_given || argument.bits != kept->bits) return false;
      if (argument.views != nullptr && argument.is_given) {
        const TensorView& view = *argument.views;
        std::int64_t differences = (to_bits(view.dtype) ^ to_bits(kept->view.dtype)) |
                                   (view.rank ^ kept->view.rank) | (view.device ^ kept->view.device) |
                                   (reinterpret_cast<std::intptr_t>(view.data) & kept->low_bits);
        for (int axis = 0; axis < kept->view.rank; ++axis)
          differences |=
              (view.shape[axis] ^ kept->view.shape[axis]) | (view.strides[axis] ^ kept->view.strides[axis]);
        if (differences != 0 || (view.data == nullptr) != (kept->view.data == nullptr)) return false;
        kept->view.data = view.data;
      }
      ++kept;
    }
    return true;
  }

  /// Whether no two tensors, nor the workspace, have even interleaving bytes.
  bool lies_apart(Workspace workspace) const {
    const auto meet = [](const Kept& kept, const void* data, std::size_t bytes) {
      const auto distance =
          reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(kept.view.data);
      return distance < kept.bytes || -distance < bytes;
    };
    for (std::size_t at = 0; at < tensor_count_; ++at) {
      const Kept& kept = *tensors_[at];
      if (meet(kept, workspace.data, workspace.bytes)) return false;
      for (std::size_t other = 0; other < at; ++other) {
        if (meet(*tensors_[other], kept.view.data, kept.bytes)) return false;
      }
    }
    return true;
  }

  void forget() { binding_ = nullptr, tensor_count_ = 0; }

  /// The copy of an argument's view, for `call` to point at.
  const TensorView* keep(std::size_t at, const Argument& argument) {
    Kept& kept = kept_[at];
    kept.is_given = argument.is_given;
    kept.bits = argument.bits;
    if (argument.views == nullptr || !argument.is_given) return nullptr;
    kept.view = *argument.views;
    kept.bytes = kept.view.storage_bytes();
    tensors_[tensor_count_++] = &kept;
    kept.low_bits = (1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(kept.view.data) | 256)) - 1;
    return &kept.view;
  }

  void remember(const Binding& binding) { binding_ = &binding; }

  std::optional<Call> call;
  std::optional<PreparedCall> prepared;

 private:
  static constexpr std::size_t kMostArguments = 40;

  static constexpr int kTableBits = 4;

  [[gnu::noinline]] static void make_table(RecentCall*& table) {
    thread_local bool was_made = false;
    if (std::exchange(was_made, true)) return;
    struct Owner {
      RecentCall*& table;
      std::vector<RecentCall> calls{1 << kTableBits};
      ~Owner() { table = nullptr; }
    };
    thread_local Owner owner{table};
    table = owner.calls.data();
  }

  struct Kept {
    bool is_given;
    int low_bits;
    std::int64_t bits;
    TensorView view;
    std::size_t bytes;
  };

  const Binding* binding_ = nullptr;
  std::size_t tensor_count_ = 0;
  const Kept* tensors_[kMostArguments];
  Kept kept_[kMostArguments];
};

}  // namespace cukiln::kit
