#include "cache/bundle_set.hpp"

namespace cukiln::cache {

std::optional<Entry> BundleSet::find(const Digest& request_key, const Accept& accept) {
  auto attempt = [&](auto&& action) {
    try {
      action();
    } catch (const Error& error) {
      tally_.fault(&Counters::bundle_faults, error.what());
    }
  };
  std::call_once(opened_, [&] {
    for (const std::string& path : paths_) attempt([&] { bundles_.push_back(Bundle::open(path, files_)); });
  });
  std::optional<Entry> entry;
  for (const Bundle& bundle : bundles_) {
    if (!entry) attempt([&] { entry = bundle.find(request_key, accept); });
  }
  return entry;
}

}  // namespace cukiln::cache
