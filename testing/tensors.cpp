#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <cukiln/testing/tensors.hpp>
#include <future>
#include <optional>
#include <sstream>
#include <thread>

namespace cukiln::testing {
namespace {

constexpr unsigned char kPoison = 0xFF;
constexpr std::size_t kGuardBytes = 1024;

constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

unsigned char* allocate_host_bytes(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  const bool is_large = bytes >= kHugePageBytes;
  if (::posix_memalign(&memory, is_large ? kHugePageBytes : 64, bytes) != 0) throw std::bad_alloc();
  if (is_large) ::madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<unsigned char*>(memory);
}

/// Calls `write(offset, bytes)` on several threads: the first touch of its pages is most of a large tensor's
/// cost.
template <class Write>
void write_in_parts(std::size_t bytes, Write write) {
  const std::size_t threads = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
  const std::size_t part = std::max(bytes / threads / kHugePageBytes + 1, std::size_t{8}) * kHugePageBytes;
  std::vector<std::future<void>> others;
  for (std::size_t offset = part; offset < bytes; offset += part) {
    others.push_back(std::async(std::launch::async, write, offset, std::min(part, bytes - offset)));
  }
  if (bytes != 0) write(0, std::min(part, bytes));
}

bool all_poison(const unsigned char* bytes, std::size_t count) {
  return std::all_of(bytes, bytes + count, [](unsigned char byte) { return byte == kPoison; });
}

bool same_strides(const TensorView& a, const TensorView& b) {
  return std::equal(a.strides, a.strides + a.rank, b.strides, b.strides + b.rank);
}

bool is_dense(const TensorView& view) {
  return view.storage_bytes() == static_cast<std::size_t>(view.numel() * size_of(view.dtype));
}

TensorView packed_like(TensorView view) {
  view.pack();
  return view;
}

/// The tensor's elements in row-major order, copied only if they are not so already.
class PackedElements {
 public:
  explicit PackedElements(const TensorView& view)
      : copy_(same_strides(view, packed_like(view)) ? TensorView() : packed_like(view)), view_(view) {
    if (!copy_.view()) return;
    host::copy(view, copy_.view());
    view_ = copy_.view();
  }
  const char* operator[](std::int64_t index) const {
    return static_cast<const char*>(view_.data) + index * size_of(view_.dtype);
  }

 private:
  HostTensor copy_;
  TensorView view_;
};

std::string index_text(const TensorView& view, std::int64_t flat) {
  std::string text;
  for (int axis = view.rank - 1; axis >= 0; flat /= view.shape[axis--]) {
    text.insert(0, (axis == 0 ? "" : ", ") + std::to_string(flat % view.shape[axis]));
  }
  return "[" + text + "]";
}

/// Holds each row against an RMS tolerance, which one wrong row among many would meet as a whole.
class RowBound {
 public:
  /// A vector's rows are its elements.
  explicit RowBound(const TensorView& view)
      : length_(view.rank > 1 ? view.shape[view.rank - 1] : 1),
        rows_(view.numel() / length_),
        step_(view.dtype == DType::bf16  ? 0x1p-8
              : view.dtype == DType::f16 ? 0x1p-11
                                         : 0) {}

  void add_reference(std::int64_t index, double squared) { rows_[index / length_].reference += squared; }
  void add_error(std::int64_t index, double squared) { rows_[index / length_].error += squared; }

  /// The first element of the row that is furthest past its bound, or -1. A row is measured against its own
  /// size and the usual one together, since its terms may have cancelled. Short rows scatter more.
  std::int64_t worst_outside(double rms, double squared_reference) const {
    const double usual = squared_reference / static_cast<double>(rows_.size());
    const auto share = [&](const Row& row) { return row.error / (row.reference + usual + 1e-300); };
    const auto worst = std::ranges::max_element(rows_, {}, share);
    return std::sqrt(share(*worst)) > std::max((length_ >= 32 ? 3 : 8) * rms, step_)
               ? (worst - rows_.begin()) * length_
               : -1;
  }

 private:
  struct Row {
    double error = 0, reference = 0;
  };

  std::int64_t length_;
  std::vector<Row> rows_;
  /// What a row is off by when its largest element rounds the other way.
  double step_;
};

}  // namespace

HostTensor::HostTensor(const TensorView& layout)
    : layout_(layout), bytes_(allocate_host_bytes(layout.storage_bytes()), std::free) {
  layout_.device = -1;
  write_in_parts(layout_.storage_bytes(), [this](std::size_t offset, std::size_t bytes) {
    std::memset(bytes_.get() + offset, kPoison, bytes);
  });
}

HostTensor::HostTensor(const HostTensor& other)
    : layout_(other.layout_), bytes_(allocate_host_bytes(layout_.storage_bytes()), std::free) {
  write_in_parts(layout_.storage_bytes(), [&](std::size_t offset, std::size_t bytes) {
    std::memcpy(bytes_.get() + offset, other.bytes_.get() + offset, bytes);
  });
}

HostTensor& HostTensor::operator=(HostTensor other) noexcept {
  layout_ = other.layout_;
  bytes_ = std::move(other.bytes_);
  return *this;
}

DeviceTensor::DeviceTensor(const TensorView& layout, std::size_t shift_bytes)
    : start_(kGuardBytes + shift_bytes),
      buffer_(start_ + layout.storage_bytes() + kGuardBytes),
      view_(layout.at(layout.numel() == 0 ? nullptr : static_cast<char*>(buffer_.data()) + start_)) {
  poison();
}

DeviceTensor::DeviceTensor(const HostTensor& contents) : DeviceTensor(contents.view()) {
  upload(contents.view());
}

void DeviceTensor::upload(const TensorView& contents) {
  if (same_strides(contents, view_) && is_dense(view_) && contents.storage_bytes() == view_.storage_bytes()) {
    return buffer_.upload(contents.data, view_.storage_bytes(), start_);
  }
  const HostTensor staged(view_);
  host::copy(contents, staged.view());
  buffer_.upload(staged.view().data, view_.storage_bytes(), start_);
}

HostTensor DeviceTensor::download() const {
  HostTensor contents(view_);
  buffer_.download(contents.view().data, view_.storage_bytes(), start_);
  return contents;
}

void DeviceTensor::poison() { buffer_.fill(kPoison); }

bool DeviceTensor::guards_intact() const {
  std::vector<unsigned char> guards(start_ + kGuardBytes);
  buffer_.download(guards.data(), start_);
  buffer_.download(&guards[start_], kGuardBytes, buffer_.size() - kGuardBytes);
  return all_poison(guards.data(), guards.size());
}

bool DeviceTensor::gaps_intact() const {
  if (is_dense(view_)) return true;
  const HostTensor contents = download();
  host::copy(HostTensor(view_).view(), contents.view());
  return all_poison(static_cast<const unsigned char*>(contents.view().data), view_.storage_bytes());
}

Comparison compare(const TensorView& result, const TensorView& reference, const host::Tolerance& tolerance) {
  if (result.dtype != reference.dtype || !result || !reference ||
      !std::equal(result.shape, result.shape + result.rank, reference.shape,
                  reference.shape + reference.rank)) {
    return {false, "the dtypes or shapes differ"};
  }
  const PackedElements got(result);
  const PackedElements wanted(reference);
  const std::int64_t count = result.numel();
  const std::int64_t bytes = size_of(result.dtype);
  if (count == 0 || std::memcmp(got[0], wanted[0], count * bytes) == 0) return {};

  const bool exact = tolerance.relative == 0 && tolerance.absolute == 0 && tolerance.rms == 0;
  Comparison comparison;
  std::int64_t inexact = 0;
  std::int64_t wrong = 0;
  double squared_error = 0;
  double squared_reference = 0;
  std::optional<RowBound> rows;
  if (tolerance.rms != 0) rows.emplace(result);
  std::ostringstream first;
  first.precision(9);
  for (std::int64_t i = 0; i < count; ++i) {
    const double want = host::decode(result.dtype, wanted[i]);
    if (std::isfinite(want)) squared_reference += want * want;
    if (std::isfinite(want) && rows) rows->add_reference(i, want * want);
    if (std::memcmp(got[i], wanted[i], bytes) == 0) continue;
    const double value = host::decode(result.dtype, got[i]);
    if (std::isnan(value) && std::isnan(want)) continue;
    const double error = std::fabs(value - want);
    inexact += value != want ? 1 : 0;
    if (std::isfinite(error)) {
      squared_error += error * error;
      comparison.max_error = std::max(comparison.max_error, error);
      if (rows) rows->add_error(i, error * error);
      if (rows) continue;
      if (!exact && error <= tolerance.absolute + tolerance.relative * std::fabs(want)) continue;
    }
    if (wrong++ < 4) first << "; " << index_text(result, i) << " is " << value << ", expected " << want;
  }
  comparison.relative_rms = std::sqrt(squared_error / (squared_reference + 1e-300));
  const auto may_be_inexact =
      static_cast<std::int64_t>(std::ceil(tolerance.inexact_share * static_cast<double>(count)));
  const std::int64_t wrong_row = rows ? rows->worst_outside(tolerance.rms, squared_reference) : -1;
  if (wrong_row >= 0) first << "; the row at " << index_text(result, wrong_row) << " is far off";
  comparison.passed = wrong == 0 && wrong_row < 0 && inexact <= may_be_inexact &&
                      (tolerance.rms == 0 || comparison.relative_rms <= tolerance.rms);
  std::ostringstream message;
  message << wrong << " of " << count << " elements are wrong and " << inexact << " inexact; largest error "
          << comparison.max_error << ", relative RMS " << comparison.relative_rms << first.str();
  comparison.message = message.str();
  return comparison;
}

}  // namespace cukiln::testing
