// Whether a call's results share memory with its other tensors. Slices that only interleave do not.
#include <algorithm>
#include <array>
#include <bit>
#include <cukiln/operation/description.hpp>
#include <optional>
#include <span>

namespace cukiln::kit {
namespace {

/// The bytes from a tensor's first element to the end of its last. The workspace has no `info`.
struct ByteRange {
  std::uintptr_t begin, end;
  const TensorView* view;
  const TensorInfo* info;

  bool is_written() const { return info == nullptr || info->role != TensorRole::input; }
  const char* name() const { return info != nullptr ? info->name : "the workspace"; }
};

/// Decides whether a sum of steps, each taken from 0 to `most` times, can make a distance.
class StepSum {
 public:
  void add(std::int64_t step, std::int64_t most) {
    if (step == 0 || most == 0) return;
    std::size_t at = 0;
    while (at < count_ && terms_[at].step != step) ++at;
    if (at == count_) terms_[count_++] = {step, 0};
    terms_[at].most += most;
  }

  bool reaches(std::int64_t distance) {
    const std::span terms(terms_.data(), count_);
    std::ranges::sort(terms, {}, &Term::step);
    std::int64_t below = 0;
    for (Term& term : terms) {
      term.reach_below = below;
      below += term.step * term.most;
    }
    return reaches(count_, distance);
  }

 private:
  struct Term {
    std::int64_t step, most, reach_below;
  };

  /// Where the strides nest, as those of slices of one tensor do, each step has at most two counts to try.
  bool reaches(std::size_t terms, std::int64_t distance) {
    if (terms == 0) return distance == 0;
    const Term& term = terms_[terms - 1];
    const std::int64_t least = std::max<std::int64_t>(ceil_div(distance - term.reach_below, term.step), 0);
    for (std::int64_t count = least; count <= std::min(term.most, distance / term.step); ++count) {
      // Layouts too tangled to decide count as overlapping.
      if (--tries_left_ < 0 || reaches(terms - 1, distance - count * term.step)) return true;
    }
    return false;
  }

  std::array<Term, 2 * TensorView::kMaxRank + 1> terms_{};
  std::size_t count_ = 0;
  std::int64_t tries_left_ = 1 << 22;
};

/// A byte of `first`, counted from its start, and one of `second`, counted back from its end, are the same
/// when their offsets add up to the distance between those two.
bool share_a_byte(const ByteRange& first, const ByteRange& second) {
  StepSum sum;
  for (const TensorView* view : {first.view, second.view}) {
    sum.add(1, size_of(view->dtype) - 1);
    for (int axis = 0; axis < view->rank; ++axis)
      sum.add(view->strides[axis] * size_of(view->dtype), view->shape[axis] - 1);
  }
  return sum.reaches(static_cast<std::int64_t>(second.end - 1 - first.begin));
}

bool is_right_in_place(const ByteRange& first, const ByteRange& second) {
  if (first.info == nullptr || second.info == nullptr ||
      (first.info->in_place_with >> second.info->index & 1) == 0)
    return false;
  const TensorView& a = *first.view;
  const TensorView& b = *second.view;
  bool same = a.data == b.data && a.dtype == b.dtype && a.rank == b.rank;
  for (int axis = 0; same && axis < a.rank; ++axis)
    same = a.shape[axis] == b.shape[axis] && (a.shape[axis] == 1 || a.strides[axis] == b.strides[axis]);
  return same;
}

[[gnu::noinline]] void check_pair(const Operation& operation, const ByteRange& first,
                                  const ByteRange& second) {
  if ((!first.is_written() && !second.is_written()) || is_right_in_place(first, second) ||
      !share_a_byte(first, second))
    return;
  const ByteRange& written = second.is_written() ? second : first;
  fail(ErrorCode::invalid_argument, operation.name(), ": ", written.name(), " shares memory with ",
       (&written == &first ? second : first).name(), "; expected memory of its own");
}

}  // namespace

void Operation::check_overlap(const Call& call, Workspace used) const {
  const std::uint64_t given = call.given_tensors();
  std::size_t most = 1;
  for (std::uint64_t left = given; left != 0; left &= left - 1)
    most += call.list(std::countr_zero(left)).count;
  ByteRange few[kMaxTensors + 1];
  ByteRange* ranges = few;
  if (most > std::size(few)) {
    thread_local std::vector<ByteRange> many;
    many.resize(most);
    ranges = many.data();
  }

  std::size_t count = 0;
  const auto add = [&](const TensorView& view, const TensorInfo* info) {
    std::int64_t last = 0;
    for (int axis = 0; axis < view.rank; ++axis) {
      if (view.shape[axis] == 0) return;
      last += (view.shape[axis] - 1) * view.strides[axis];
    }
    const auto begin = reinterpret_cast<std::uintptr_t>(view.data);
    ranges[count++] = {begin, begin + (last + 1) * size_of(view.dtype), &view, info};
  };
  for (std::uint64_t left = given; left != 0; left &= left - 1) {
    const int index = std::countr_zero(left);
    for (const TensorView& view : call.list(index)) add(view, tensors_[index]);
  }
  std::optional<TensorView> workspace;
  if (used.bytes != 0)
    add(workspace.emplace(TensorView(used.data, DType::u8, {static_cast<std::int64_t>(used.bytes)})),
        nullptr);

  // Sorting pays only for many.
  const bool is_sorted = count > 6;
  if (is_sorted)
    std::sort(ranges, ranges + count,
              [](const ByteRange& a, const ByteRange& b) { return a.begin < b.begin; });
  for (std::size_t first = 0; first < count; ++first) {
    for (std::size_t second = first + 1; second < count; ++second) {
      if (ranges[second].begin >= ranges[first].end) {
        if (is_sorted) break;
      } else if (ranges[first].begin < ranges[second].end) {
        check_pair(*this, ranges[first], ranges[second]);
      }
    }
  }
}

}  // namespace cukiln::kit
