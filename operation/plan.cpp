#include <algorithm>
#include <cukiln/operation/description.hpp>
#include <filesystem>
#include <map>
#include <mutex>

namespace cukiln::kit {

namespace {

TensorInfo folded(TensorInfo tensor, const Values& values) {
  const auto fold = [&values](Formula& formula) { formula = formula.folded(values); };
  fold(tensor.count);
  if (tensor.count.is(0)) return tensor;
  for (Form& form : tensor.forms) fold(form.when);
  std::erase_if(tensor.forms, [](const Form& form) { return form.when.is(0); });
  for (Form& form : tensor.forms) {
    fold(form.dtype);
    fold(form.alignment);
    std::ranges::for_each(form.shape, fold);
    std::ranges::for_each(form.strides, fold);
  }
  return tensor;
}

}  // namespace

const char* name_of(Capability capability) {
  constexpr const char* kNames[] = {"minima of magnitudes (sm_86 or later)",
                                    "FP8 conversion (sm_89 or later)",
                                    "bf16 arithmetic (sm_90 or later)",
                                    "stmatrix (sm_90 or later)",
                                    "dependent launch (sm_90 or later)",
                                    "clusters (sm_90 or later)",
                                    "TMA (sm_90 or later)",
                                    "WGMMA (sm_90a)",
                                    "FP4 conversion (sm_100a or later)"};
  return kNames[static_cast<int>(capability)];
}

Template Plan::template_of(const KernelName& kernel) const {
  // Files are embedded by their paths below the library's folder, which is somewhere along the caller's.
  const SourceFiles& files = operation_->sources();
  std::string path = (std::filesystem::path(kernel.named_in).parent_path() / kernel.file).lexically_normal();
  while (!files.contains(path)) {
    if (path.find('/') == std::string::npos) {
      fail(ErrorCode::invalid_argument, operation_->name(), ": its library holds no ", kernel.file,
           " beside ", kernel.named_in);
    }
    path.erase(0, path.find('/') + 1);
  }
  static std::mutex mutex;
  static auto* const templates = new std::map<std::tuple<const SourceFiles*, std::string, bool>, Template>;
  const std::lock_guard lock(mutex);
  const std::tuple key(&files, path, portable_);
  if (const auto found = templates->find(key); found != templates->end()) return found->second;
  TemplateOptions options{.headers = files};
  if (portable_) options.defines = {"CUKILN_PORTABLE"};
  return templates->emplace(key, Template::from_string(files.at(path), options, path)).first->second;
}

Plan::Plan(const Operation& operation, const Values& values, Target target, bool portable,
           std::string manifest_entry)
    : operation_(&operation),
      values_(values),
      target_(target),
      portable_(portable),
      manifest_entry_(std::move(manifest_entry)) {
  for (const FieldInfo* info : operation.fields()) {
    info->per_call ? values_.clear(info->index) : operation.check_field(*info, values_);
  }
  if (target.sm() < 80) {
    fail(ErrorCode::unsupported_target, operation.name(), " does not run on ", target.name(),
         "; it needs sm_80 or later");
  }
  // An operation that needs FP8 has portable paths too: those of sm_89.
  const Capabilities offered = portable ? Capabilities{std::min(target.sm(), 89), false} : capabilities();
  for (const Capability needed : operation.needs()) {
    if (offered.has(needed)) continue;
    fail(ErrorCode::unsupported_target, operation.name(), " does not run on ", target.name(),
         portable ? " with the portable paths" : "", "; it needs ", name_of(needed));
  }
  if (manifest_entry_.empty()) manifest_entry_ = operation.manifest_entry(values_);
  operation.prepare(*this);
  for (const TensorInfo* tensor : operation.tensors()) tensors_.push_back(folded(*tensor, values_));
}

int Plan::max_shared_bytes() const { return (portable_ ? Target::for_gpu(86) : target_).max_shared_bytes(); }

void Plan::make_batch_invariant() {
  is_batch_invariant_ = true;
  for (const auto& [id, plan] : embedded_) plan->make_batch_invariant();
}

void Plan::add_variant(int id, const Specialization& specialization) {
  variants_.emplace_back(new Variant{id, specialization.with_manifest_entry(manifest_entry_)});
}

void Plan::embed(int id, const Operation& operation, const Values& values) {
  embedded_.emplace_back(id, std::make_unique<Plan>(operation, values, target_, portable_, manifest_entry_));
}

const Plan::Variant& Plan::variant(int id) const {
  for (const auto& listed : variants_) {
    if (listed->id == id) return *listed;
  }
  fail(ErrorCode::internal, operation_->name(), " launched variant ", id, ", which it did not list");
}

const Plan& Plan::embedded(int id) const {
  for (const auto& [listed, plan] : embedded_) {
    if (listed == id) return *plan;
  }
  fail(ErrorCode::internal, operation_->name(), " ran embedded operation ", id, ", which it did not list");
}

std::vector<Specialization> Plan::specializations() const {
  std::vector<Specialization> all;
  all.reserve(variants_.size());
  for (const auto& listed : variants_) all.push_back(listed->specialization);
  for (const auto& [id, plan] : embedded_) {
    const std::vector<Specialization> inner = plan->specializations();
    all.insert(all.end(), inner.begin(), inner.end());
  }
  return all;
}

void Launches::embed(int id, Call& call) {
  const Plan& outer = *plan_;
  const Plan& inner = outer.embedded(id);
  const Operation& operation = inner.operation();
  operation.complete(call);
  for (const FieldInfo* info : operation.fields()) {
    if (info->per_call || info->role == FieldRole::tunable) continue;
    if (call.values.bits(info->index) != inner.values().bits(info->index)) {
      fail(ErrorCode::internal, outer.operation().name(), " prepared ", operation.name(), " with another ",
           info->name);
    }
  }
  if (!dry_) inner.check_tensors(call);
  plan_ = &inner;
  operation.bind(call, *this);
  plan_ = &outer;
}

void* Launches::take_workspace(std::int64_t bytes) {
  const std::size_t start = workspace_used_;
  workspace_used_ += round_up(bytes, 256);
  // The rest of the binding then only counts, so that the error or the allocation has the whole size.
  if (workspace_used_ > workspace_.bytes) dry_ = true;
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(workspace_.data) + start);
}

void Launches::append(const Launch& launch) {
  if (count_ == kMaxLaunches) refuse_overflow();
  new (&launches_[count_++]) Launch(launch);
}

void Launches::refuse_overflow() const {
  fail(ErrorCode::limit_exceeded, plan_->operation().name(), ": one call may make ", kMaxLaunches,
       " launches with ", kArgumentBytes, " bytes of arguments; this one needs more");
}

}  // namespace cukiln::kit
