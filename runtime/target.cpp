#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <cukiln/error.hpp>
#include <cukiln/target.hpp>

namespace cukiln {

Target Target::parse(std::string_view name) {
  llvm::StringRef rest(name.data(), name.size());
  unsigned sm = 0;
  if (!rest.consume_front("sm_") || rest.consumeInteger(10, sm) || sm < 10 || sm > 999 ||
      !(rest.empty() || rest == "a" || rest == "f")) {
    throw Error(ErrorCode::unsupported_target, "unsupported architecture '" + std::string(name) +
                                                   "'; expected a name such as sm_80, sm_90a or sm_100a");
  }
  return {static_cast<int>(sm), rest.empty() ? '\0' : rest.front()};
}

Target Target::for_gpu(int sm) { return {sm, sm >= 90 ? 'a' : '\0'}; }

std::vector<Target> Target::compatible_with(int sm) {
  std::vector<Target> targets;
  if (sm >= 90) targets.push_back(for_gpu(sm));
  for (int earlier = sm; earlier >= sm / 10 * 10; --earlier) {
    if (sm >= 100) targets.push_back({earlier, 'f'});
    targets.push_back({earlier, '\0'});
  }
  std::erase_if(targets, [sm](Target target) { return !target.runs_on(sm); });
  for (Target& target : targets) target.gpu_ = static_cast<short>(sm);
  return targets;
}

std::string Target::name() const {
  std::string text = "sm_" + std::to_string(sm_);
  if (suffix_ != '\0') text += suffix_;
  return text;
}

int Target::max_shared_bytes() const {
  const auto kib_of = [](int sm) {
    if (sm < 80) return 64;
    if (sm == 80 || sm == 87) return 163;
    return sm >= 90 && sm < 120 ? 227 : 99;
  };
  return std::min(kib_of(sm_), kib_of(gpu_)) * 1024;
}

bool Target::runs_on(int sm) const {
  // CUDA promises no binary compatibility to or from the GPUs of Tegra.
  const auto is_tegra = [](int one) { return one == 87 || one == 88 || one == 101; };
  if (is_specific() || is_tegra(sm_) || is_tegra(sm)) return sm == sm_;
  return sm / 10 == sm_ / 10 && sm >= sm_;
}

}  // namespace cukiln
