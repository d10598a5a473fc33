#include "runtime/lookup/binaries.hpp"

#include <llvm/ADT/STLExtras.h>

#include <set>

#include "runtime/compiler/elf.hpp"
#include "runtime/source/builtin_headers.hpp"

namespace cukiln {
namespace {

/// The same for every kernel of one template and target. It comes from the entry alone, since a bundle is
/// preloaded with no template at hand.
cache::Digest source_key_of(const cache::Entry& entry) {
  std::set<cache::Digest> contents;
  for (const cache::Part& part : entry.inputs.parts) {
    if (source::keyed_builtin(part.name) == nullptr) contents.insert(part.digest);
  }
  for (const cache::Reads& reads : entry.reads) {
    for (const cache::Read& read : reads.files) {
      if (read.digest && read.owner != cache::Owner::toolkit) contents.insert(*read.digest);
    }
  }
  cache::Hasher hasher;
  hasher.add(entry.inputs.target)
      .add(entry.inputs.parts.empty() ? cache::Digest{} : entry.inputs.parts.front().digest);
  for (const cache::Digest& digest : contents) hasher.add(digest);
  for (const std::string& option : entry.inputs.options) hasher.add(option);
  return hasher.finish();
}

}  // namespace

std::vector<BinaryPtr> binaries_of(const cache::Found& found) {
  const cache::Entry& entry = found.entry;
  std::vector<cache::CompiledKernel> kernels{
      {entry.inputs.instantiation, entry.symbol, entry.resources,
       entry.format == 1 ? compiler::uninitialised_variables(entry.cubin) : entry.variables}};
  llvm::append_range(kernels, entry.further_kernels);
  const cache::Digest source_key = source_key_of(entry);
  const std::string cubin_key =
      cache::Hasher().add(source_key).add(cache::Digest::of(entry.cubin)).finish().hex();

  std::vector<BinaryPtr> binaries;
  for (cache::CompiledKernel& kernel : kernels) {
    const bool is_in_every_compile =
        kernel.instantiation.find('<') == std::string::npos ||
        llvm::is_contained(entry.inputs.options, "--with=" + kernel.instantiation);
    binaries.push_back(std::make_shared<const Binary>(Binary{.target = Target::parse(entry.inputs.target),
                                                             .origin = found.origin,
                                                             .key = entry.key.hex(),
                                                             .request_key = entry.request_key.hex(),
                                                             .instantiation = std::move(kernel.instantiation),
                                                             .symbol = std::move(kernel.symbol),
                                                             .cubin = entry.cubin,
                                                             .resources = std::move(kernel.resources),
                                                             .cuda_version = entry.cuda_version,
                                                             .log = entry.log,
                                                             .source_key = source_key.hex(),
                                                             .cubin_key = cubin_key,
                                                             .is_in_every_compile = is_in_every_compile,
                                                             .variables = std::move(kernel.variables)}));
  }
  return binaries;
}

}  // namespace cukiln
