#include "runtime/compiler/given_cubin.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Demangle/Demangle.h>
#include <llvm/Support/Regex.h>

#include <cukiln/detail/text.hpp>

#include "runtime/compiler/elf.hpp"
#include "runtime/source/template_data.hpp"

namespace cukiln::compiler {
namespace {

/// As a user writes it: "ns::scale<float,128>" for the symbol of `void ns::scale<float, 128u>(float*)`.
std::string written_name(const std::string& symbol) {
  std::string name = symbol;
  if (llvm::ItaniumPartialDemangler demangler;
      !demangler.partialDemangle(symbol.c_str()) && demangler.isFunction()) {
    const std::unique_ptr<char, decltype(&std::free)> text(demangler.getFunctionName(nullptr, nullptr),
                                                           std::free);
    name = text.get();
  }
  name = source::with_normal_spacing(name);
  for (const llvm::Regex suffix("([<,]-?[0-9]+)[ul]+([,>])"); suffix.match(name);)
    name = suffix.sub("\\1\\2", name);
  for (const llvm::Regex unnamed("\\(anonymous namespace\\)::"); unnamed.match(name);)
    name = unnamed.sub("", name);
  return name;
}

}  // namespace

std::string symbol_in_given_cubin(const Template::Data& cubin, const std::string& instantiation) {
  std::vector<std::string> all;
  std::vector<std::string> matches;
  for (const std::string& symbol : kernel_symbols(cubin.tree.source().text->bytes)) {
    if (symbol == instantiation) return symbol;
    all.push_back(written_name(symbol));
    if (all.back() == written_name(instantiation)) matches.push_back(symbol);
  }
  if (matches.size() == 1) return matches.front();
  if (matches.empty()) {
    detail::fail(ErrorCode::unknown_kernel, cubin.name, " has no kernel '", instantiation,
                 "'; its kernels are ", all.empty() ? "none" : llvm::join(all, ", "));
  }
  for (std::string& symbol : matches) symbol += " for " + llvm::demangle(symbol);
  detail::fail(ErrorCode::unknown_kernel, "'", instantiation, "' is overloaded in ", cubin.name,
               "; name one by its symbol: ", llvm::join(matches, ", "));
}

void check_given_target(const Request& request) {
  const Target built = target_of(request.data().tree.source().text->bytes);
  if (built.runs_on(request.target.sm()) && (!built.is_specific() || request.target.is_specific())) return;
  detail::fail(ErrorCode::unsupported_target, request.data().name, " was compiled for ", built.name(),
               ", which does not serve ", request.target.name());
}

}  // namespace cukiln::compiler
