#include <llvm/ADT/StringRef.h>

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

Target Target::for_gpu(int sm) { return {sm, sm >= 90 && sm < 120 ? 'a' : '\0'}; }

std::string Target::name() const {
  std::string text = "sm_" + std::to_string(sm_);
  if (suffix_ != '\0') text += suffix_;
  return text;
}

int Target::max_shared_bytes() const {
  constexpr int kKiB = 1024;
  if (sm_ < 80) return 64 * kKiB;
  if (sm_ == 80 || sm_ == 87) return 163 * kKiB;
  if (sm_ >= 90 && sm_ < 120) return 227 * kKiB;
  return 99 * kKiB;
}

bool Target::runs_on(int sm) const { return is_specific() ? sm == sm_ : sm / 10 == sm_ / 10 && sm >= sm_; }

}  // namespace cukiln
