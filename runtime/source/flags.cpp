#include "runtime/source/flags.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

#include <cukiln/error.hpp>

namespace cukiln::source {
namespace {

struct ReservedOption {
  std::string_view long_name;
  std::string_view short_name;
  const char* reason;
};

constexpr const char* stale_header = "a precompiled header can hold stale code";
constexpr const char* not_a_cubin = "it makes the compiler produce something other than a loadable cubin";
constexpr ReservedOption reserved_options[] = {
    {"--gpu-architecture", "-arch", "the architecture is the target's"},
    {"--pch", "-pch", stale_header},
    {"--use-pch", "-use-pch", stale_header},
    {"--create-pch", "-create-pch", stale_header},
    {"--generate-code", "-gencode", "the architecture is the target's"},
    {"--gpu-code", "-code", "the architecture is the target's"},
    {"--ptx", "-ptx", not_a_cubin},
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

bool asks_for_lto(const std::string& option) { return option == "-dlto" || option == "--dlink-time-opt"; }

}  // namespace

std::optional<std::string> undefined_by(const std::string& option) {
  llvm::StringRef name = llvm::StringRef(option).trim();
  if (!name.consume_front("--undefine-macro") && !name.consume_front("-U")) return std::nullopt;
  return name.ltrim("= ").str();
}

bool asks_for_linking(const std::string& option) {
  constexpr std::string_view spellings[] = {"-rdc=true", "--relocatable-device-code=true", "-dc",
                                            "--device-c"};
  return llvm::is_contained(spellings, option) || asks_for_lto(option);
}

Flags sort_flags(const TemplateOptions& options) {
  Flags flags{.include_dirs = options.include_dirs, .defines = options.defines};
  bool has_undefined = false;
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
    if (moves_to("--include-path", "-I", flags.include_dirs) ||
        moves_to("--system-include", "-isystem", flags.include_dirs) ||
        moves_to("--pre-include", "-include", flags.pre_includes)) {
      continue;
    }
    if (moves_to("--define-macro", "-D", has_undefined ? flags.options : flags.defines)) {
      if (has_undefined) flags.options.back().insert(0, "-D");
      continue;
    }
    flags.options.push_back(*at);
    if (undefined_by(*at) == "" && std::next(at) != options.options.end())
      flags.options.back() = "-U" + *++at;
    has_undefined |= undefined_by(flags.options.back()).has_value();
    flags.relocatable |= asks_for_linking(*at);
    flags.link_time_optimised |= asks_for_lto(*at);
  }
  for (const std::string& define : flags.defines) {
    if (define.empty() || define.front() == '=' || define.front() == '-') {
      throw Error(ErrorCode::invalid_argument, "the define '" + define + "' is not NAME or NAME=VALUE");
    }
  }
  return flags;
}

}  // namespace cukiln::source
