#include <algorithm>
#include <cukiln/detail/operation.hpp>
#include <map>

namespace cukiln::detail {

const SourceFiles& shipped_files();

Template shipped_template(const std::string& path, bool portable) {
  static std::mutex mutex;
  static auto* const templates = new std::map<std::pair<std::string, bool>, Template>;
  const std::lock_guard lock(mutex);
  if (const auto found = templates->find({path, portable}); found != templates->end()) return found->second;
  const auto source = shipped_files().find(path);
  if (source == shipped_files().end()) fail(ErrorCode::internal, "no template is shipped as ", path);
  TemplateOptions options{.headers = shipped_files()};
  if (portable) options.defines = {"CUKILN_PORTABLE"};
  return templates->emplace(std::pair(path, portable), Template::from_string(source->second, options, path))
      .first->second;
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
  if (manifest_entry_.empty()) manifest_entry_ = operation.manifest_entry(values_);
  operation.prepare(*this);
}

int Plan::max_shared_bytes() const { return (portable_ ? Target::for_gpu(86) : target_).max_shared_bytes(); }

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
  if (!dry_) operation.check_tensors(call);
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

}  // namespace cukiln::detail
