// The two steps of an operation's planner: a Plan lists its kernels, and Launches is one call's use of them.
#pragma once

#include <atomic>
#include <cstring>
#include <cukiln/device/capabilities.cuh>
#include <cukiln/faults.hpp>
#include <cukiln/kernel.hpp>
#include <cukiln/operation/call.hpp>
#include <cukiln/template.hpp>
#include <cukiln/tensor_map.hpp>
#include <memory>
#include <string>
#include <vector>

namespace cukiln::kit {

/// With the targets that have it, such as "WGMMA (sm_90a)".
CUKILN_API const char* name_of(Capability capability);
using cukiln::name_of;

/// A kernel's name, and its file as seen from the file that names it.
struct KernelName {
  KernelName(const char* kernel, const char* path = "kernel.cu", const char* caller = __builtin_FILE())
      : name(kernel), file(path), named_in(caller) {}

  const char* name;
  const char* file;
  const char* named_in;
};

/// What `prepare` makes of the sizes that a model fixes. It needs no GPU.
class CUKILN_API Plan {
 public:
  struct Variant {
    int id;
    Specialization specialization;
    /// The first call that needs the variant fills these in.
    mutable Kernel kernel;
    mutable std::atomic<bool> loaded{false};
  };

  /// Checks the values, drops those that change per call, and runs the operation's `prepare`.
  Plan(const Operation& operation, const Values& values, Target target, bool portable,
       std::string manifest_entry = {});

  const Operation& operation() const { return *operation_; }
  const Values& values() const { return values_; }
  operator const Values&() const { return values_; }
  template <class T>
  bool has(const Field<T>& field) const {
    return values_.has(field);
  }
  bool has(const Tensor& tensor) const { return tensor.info().count(values_) != 0; }
  template <class T>
  T get_or(const Field<T>& field, typename Field<T>::Type otherwise) const {
    return values_.get_or(field, otherwise);
  }
  template <class T>
  T operator[](const Field<T>& field) const {
    return values_[field];
  }

  Target target() const { return target_; }
  /// What `kGpu` is in its kernels.
  Capabilities capabilities() const {
    return portable_ ? Capabilities{80, false} : Capabilities{target_.sm(), target_.is_specific()};
  }
  /// What a block may use. Forced portable paths get the least that any supported card has.
  int max_shared_bytes() const;

  /// Whether `bind` must keep a row's bits from depending on the rest of its batch. `prepare` cannot see it,
  /// so one bundle serves both ways.
  bool is_batch_invariant() const { return is_batch_invariant_; }
  void make_batch_invariant();

  /// Lists `kernel<args...>` under an id of the operation's own choosing.
  template <class... Args>
  void add(int id, const KernelName& kernel, const Args&... args) {
    add_variant(id, template_of(kernel).specialize(kernel.name, args...));
  }
  /// Lists all that another operation needs, for Launches::embed.
  void embed(int id, const Operation& operation, const Values& values);

  /// Keeps what `prepare` worked out, such as tile sizes, for `bind`.
  template <class T>
  void keep(T worked_out) {
    kept_ = std::make_shared<const T>(std::move(worked_out));
  }
  template <class T>
  const T& kept() const {
    return *static_cast<const T*>(kept_.get());
  }

  const Variant& variant(int id) const;
  const Plan& embedded(int id) const;
  /// Every variant, those of embedded operations too.
  std::vector<Specialization> specializations() const;

  /// The operation's tensors, with all that is fixed worked out.
  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  /// Refuses tensors that differ from their declarations, and returns the GPU that they name, or -1.
  int check_tensors(const Call& call) const;

 private:
  Template template_of(const KernelName& kernel) const;
  void add_variant(int id, const Specialization& specialization);

  const Operation* operation_;
  Values values_;
  Target target_;
  bool portable_;
  bool is_batch_invariant_ = false;
  std::string manifest_entry_;
  std::vector<TensorInfo> tensors_;
  std::vector<std::unique_ptr<Variant>> variants_;
  std::vector<std::pair<int, std::unique_ptr<Plan>>> embedded_;
  std::shared_ptr<const void> kept_;
};

/// Where a call runs. Both answers cost a call of the driver, so only operations that need them ask.
class LaunchSite {
 public:
  virtual int sm_count() const = 0;
  virtual FaultSink fault_sink() const = 0;

 protected:
  ~LaunchSite() = default;
};

/// The launches of one call, collected without allocating. Nothing runs until all are known to be loadable.
class CUKILN_API Launches {
 public:
  struct Launch {
    const Plan::Variant* variant;
    LaunchConfig config;
    const void* const* arguments;
    const std::uint32_t* sizes;
    std::size_t count;
  };

  /// A dry run needs no GPU: it encodes no tensor map, and cannot be launched.
  Launches(const Plan& plan, int sm_count, Workspace workspace, bool dry)
      : plan_(&plan), sm_count_(sm_count), workspace_(workspace), dry_(dry) {}
  Launches(const Plan& plan, const LaunchSite& site, Workspace workspace)
      : plan_(&plan), site_(&site), workspace_(workspace) {}
  Launches(const Launches&) = delete;
  Launches& operator=(const Launches&) = delete;

  const Plan& plan() const { return *plan_; }
  template <class T>
  const T& kept() const {
    return plan_->kept<T>();
  }
  /// The SMs that this call may count on: the stream's, or the caller's budget.
  int sm_count() const { return sm_count_ != 0 ? sm_count_ : sm_count_ = site_->sm_count(); }
  /// Where this call's kernels report bad values in device memory.
  FaultSink faults() const {
    if (faults_.tag == 0 && site_ != nullptr) faults_ = site_->fault_sink();
    return faults_;
  }

  /// The next slice of the workspace, on 256 bytes. These requests are also what defines its size, so they
  /// may depend on sizes but not on addresses or strides.
  template <class T = void>
  T* workspace(std::int64_t bytes) {
    return static_cast<T*>(take_workspace(bytes));
  }
  TensorMap tensor_map(const TensorView& tensor, std::initializer_list<int> box,
                       Swizzle swizzle = Swizzle::none, Promotion promotion = Promotion::bytes256) const {
    return dry_ ? TensorMap{} : make_tensor_map(tensor, box, swizzle, promotion);
  }

  /// Appends a launch of a listed variant, unless its grid is empty. The call supplies the stream.
  template <class... Args>
  void add(int id, const LaunchConfig& config, const Args&... args) {
    static_assert((std::is_trivially_copyable_v<Args> && ...), "kernel arguments are copied as bytes");
    static constexpr std::uint32_t sizes[] = {sizeof(Args)...};
    if (config.grid.count() == 0) return;
    const void* const copies[] = {std::memcpy(reserve(sizeof(Args), alignof(Args)), &args, sizeof(Args))...};
    const void* pointers = std::memcpy(reserve(sizeof copies, alignof(void*)), copies, sizeof copies);
    append({&plan_->variant(id), config, static_cast<const void* const*>(pointers), sizes, sizeof...(Args)});
  }
  /// Checks and binds a call of an operation listed with Plan::embed.
  void embed(int id, Call& call);

  const Launch* begin() const { return launches_; }
  const Launch* end() const { return launches_ + count_; }
  std::size_t workspace_bytes() const { return workspace_used_; }

 private:
  static constexpr std::size_t kMaxLaunches = 32;
  static constexpr std::size_t kArgumentBytes = 16384;

  void* take_workspace(std::int64_t bytes);
  void append(const Launch& launch);
  void* reserve(std::size_t bytes, std::size_t alignment) {
    const std::size_t start = (argument_bytes_used_ + alignment - 1) & ~(alignment - 1);
    argument_bytes_used_ = start + bytes;
    if (argument_bytes_used_ > kArgumentBytes) refuse_overflow();
    return argument_bytes_ + start;
  }
  [[noreturn]] void refuse_overflow() const;

  const Plan* plan_;
  const LaunchSite* site_ = nullptr;
  mutable int sm_count_ = 0;
  mutable FaultSink faults_{};
  Workspace workspace_;
  bool dry_ = false;
  std::size_t workspace_used_ = 0;
  std::size_t count_ = 0;
  std::size_t argument_bytes_used_ = 0;
  union {
    Launch launches_[kMaxLaunches];
  };
  alignas(64) char argument_bytes_[kArgumentBytes];
};

}  // namespace cukiln::kit
