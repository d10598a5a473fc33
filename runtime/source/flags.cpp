#include <llvm/ADT/StringRef.h>

#include <cukiln/error.hpp>

#include "runtime/source/template_data.hpp"

namespace cukiln::source {
namespace {

struct ReservedOption {
  std::string_view long_name;
  std::string_view short_name;
  const char* reason;
};

constexpr const char* stale_header = "a precompiled header can hold stale code";
constexpr const char* not_a_cubin = "it makes NVRTC produce something other than a loadable cubin";
constexpr ReservedOption reserved_options[] = {
    {"--gpu-architecture", "-arch", "the architecture is the target's"},
    {"--pch", "-pch", stale_header},
    {"--use-pch", "-use-pch", stale_header},
    {"--create-pch", "-create-pch", stale_header},
    {"--dlink-time-opt", "-dlto", not_a_cubin},
    {"--optix-ir", "-optix-ir", not_a_cubin},
};

void refuse_if_reserved(const std::string& option) {
  const std::string_view name = std::string_view(option).substr(0, option.find_first_of("= "));
  for (const ReservedOption& reserved : reserved_options) {
    if (name == reserved.long_name || name == reserved.short_name) {
      throw Error(ErrorCode::invalid_argument,
                  "the option '" + option + "' is not allowed: " + reserved.reason);
    }
  }
}

}  // namespace

Flags sort_flags(const TemplateOptions& options) {
  Flags flags{.include_dirs = options.include_dirs, .defines = options.defines};
  for (auto at = options.options.begin(); at != options.options.end(); ++at) {
    refuse_if_reserved(*at);
    // The value follows the name directly, after "=" or a space, or as the next item.
    const auto moves_to = [&](llvm::StringRef long_name, llvm::StringRef short_name, auto& list) {
      llvm::StringRef value = llvm::StringRef(*at).trim();
      if (!value.consume_front(long_name) && !value.consume_front(short_name)) return false;
      if (value.empty() && std::next(at) != options.options.end()) value = *++at;
      value.consume_front("=");
      list.push_back(value.ltrim().str());
      return true;
    };
    if (!moves_to("--include-path", "-I", flags.include_dirs) &&
        !moves_to("--define-macro", "-D", flags.defines) &&
        !moves_to("--pre-include", "-include", flags.pre_includes)) {
      flags.options.push_back(*at);
    }
  }
  for (const std::string& define : flags.defines) {
    if (define.empty() || define.front() == '=' || define.front() == '-') {
      throw Error(ErrorCode::invalid_argument, "the define '" + define + "' is not NAME or NAME=VALUE");
    }
  }
  return flags;
}

}  // namespace cukiln::source
