#include "tools/bench/row.hpp"

#include <algorithm>
#include <charconv>
#include <cukiln/detail/text.hpp>

namespace cukiln::bench {

std::string fixed(double value, int decimals) {
  char digits[400];
  return {digits,
          std::to_chars(digits, digits + sizeof digits, value, std::chars_format::fixed, decimals).ptr};
}

std::array<std::string, 4> Row::figures() const {
  const auto figure = [this](double value, int decimals) {
    return is_timed() && value > 0 ? fixed(value, decimals) : "-";
  };
  return {figure(timing.median_us, 2), figure(tb_per_second(), 3), figure(tflops(), 1),
          figure(share_of_copy(), 3)};
}

std::string Results::about(std::string_view name) const {
  const auto found = std::ranges::find(environment, name, &Settings::value_type::first);
  return found == environment.end() ? "" : found->second;
}

std::string perf_line(const Row& row) {
  constexpr std::size_t kNameWidth = 15;
  std::string name = row.backend == "auto" ? "auto(" + row.resolved_backend + ")" : row.backend;
  name.resize(std::max(name.size(), kNameWidth), ' ');
  return detail::concat("[PERF] ", name, ":: median time ", fixed(row.timing.median_us / 1e3, 6), " ms; std ",
                        fixed(row.timing.deviation_us / 1e3, 6), " ms; achieved tflops ",
                        fixed(row.tflops(), 3), " TFLOPs/sec; achieved tb_per_sec ",
                        fixed(row.tb_per_second(), 3), " TB/sec");
}

}  // namespace cukiln::bench
