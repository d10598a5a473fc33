#include "tools/bench/charts.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>

#include <algorithm>
#include <cmath>
#include <cukiln/detail/text.hpp>

#include "support/text.hpp"
#include "tools/bench/row.hpp"

namespace cukiln::bench {
namespace {

using detail::concat;

constexpr double kChartWidth = 900;

std::string attribute(const char* name, double value) {
  return concat(" ", name, "=\"", fixed(value, 1), "\"");
}

std::string svg(double height, const std::string& contents) {
  return concat(R"(<svg role="img" viewBox="0 0 )", fixed(kChartWidth, 0), " ", fixed(height, 0), "\">",
                contents, "</svg>\n");
}

std::string svg_label(double x, double y, const char* anchor, const std::string& text) {
  return concat("<text", attribute("x", x), attribute("y", y), R"( text-anchor=")", anchor, "\">",
                html_text(text), "</text>");
}

std::string svg_line(const char* style, double x1, double y1, double x2, double y2) {
  return concat("<line class=\"", style, "\"", attribute("x1", x1), attribute("y1", y1), attribute("x2", x2),
                attribute("y2", y2), "/>");
}

/// 1, 2 or 5 times a power of ten, which divides `top` into at most six.
double tick_step(double top) {
  const double decade = std::pow(10, std::floor(std::log10(top / 6)));
  for (const double multiple : {1, 2, 5}) {
    if (top / (multiple * decade) <= 6) return multiple * decade;
  }
  return 10 * decade;
}

}  // namespace

std::string html_text(const std::string& text) {
  std::string escaped;
  llvm::raw_string_ostream stream(escaped);
  llvm::printHTMLEscaped(printable(text), stream);
  return escaped;
}

std::string series_class(std::size_t series) {
  constexpr std::size_t kColours = 8;
  return concat("s", series % kColours);
}

std::string scatter_chart(const std::vector<ChartPoint>& points, const std::string& value_name,
                          double ceiling) {
  if (points.empty()) return "";
  constexpr double kLeft = 56;
  constexpr double kRight = kChartWidth - 32;
  constexpr double kTop = 32;
  constexpr double kBottom = 250;
  const auto decade_of = [](const ChartPoint& point) { return std::log10(std::max(point.bytes, 1.0)); };
  const auto [smallest, largest] = std::ranges::minmax(points, {}, decade_of);
  const int first = static_cast<int>(decade_of(smallest));
  const int last = static_cast<int>(decade_of(largest)) + 1;
  const double highest = std::clamp(
      1.03 * std::max(ceiling, std::ranges::max(points, {}, &ChartPoint::value).value), 1e-6, 1e18);
  const double step = tick_step(highest);
  const int ticks = static_cast<int>(std::ceil(highest / step));
  const auto x_of = [&](double decade) {
    return std::lerp(kLeft, kRight, (decade - first) / (last - first));
  };
  const auto y_of = [&](double value) { return std::lerp(kBottom, kTop, value / (ticks * step)); };

  std::string marks = svg_label(0, 14, "start", value_name) +
                      svg_label((kLeft + kRight) / 2, kBottom + 40, "middle", "bytes read and written");
  for (int tick = 0; tick <= ticks; ++tick) {
    const double y = y_of(tick * step);
    marks += svg_line("grid", kLeft, y, kRight, y);
    marks +=
        svg_label(kLeft - 8, y + 4, "end",
                  fixed(tick * step, std::max(0, static_cast<int>(std::ceil(-std::log10(step) - 1e-9)))));
  }
  for (int decade = first; decade <= last; ++decade) {
    marks += svg_line("grid", x_of(decade), kTop, x_of(decade), kBottom);
    marks += svg_label(x_of(decade), kBottom + 18, "middle",
                       format_size(static_cast<std::uint64_t>(std::pow(10, decade))));
  }
  if (ceiling > 0) marks += svg_line("ceiling", kLeft, y_of(ceiling), kRight, y_of(ceiling));
  for (const ChartPoint& point : points) {
    marks += concat("<circle class=\"", series_class(point.series), R"(" r="5")",
                    attribute("cx", x_of(decade_of(point))), attribute("cy", y_of(point.value)), "><title>",
                    html_text(point.tooltip), "</title></circle>");
  }
  return svg(kBottom + 48, marks);
}

std::string bar_chart(const std::vector<ChartBar>& bars) {
  constexpr double kLeft = 400;
  constexpr double kLongest = 320;
  constexpr std::size_t kLongestName = 56;
  constexpr double kPitch = 20;
  // One far slower, such as the CPU reference, is cut short so that the rest can be told apart.
  const double scale_us = std::min(std::ranges::max(bars, {}, &ChartBar::us).us,
                                   8 * std::ranges::min(bars, {}, &ChartBar::us).us);
  std::string marks;
  double y = 0;
  for (const ChartBar& bar : bars) {
    const double length = kLongest * std::min(bar.us / scale_us, 1.0);
    // Configurations of one back end differ at their ends.
    const std::string name = bar.name.size() <= kLongestName
                                 ? bar.name
                                 : "…" + llvm::StringRef(bar.name).take_back(kLongestName).str();
    marks += concat("<g><title>", html_text(bar.name), "</title>", svg_label(kLeft - 8, y + 14, "end", name),
                    "</g>");
    marks += concat("<rect class=\"", series_class(bar.series), bar.us > scale_us ? " cut" : "",
                    R"(" height="15")", attribute("x", kLeft), attribute("y", y + 2),
                    attribute("width", length), "/>");
    marks += svg_label(kLeft + length + 6, y + 14, "start",
                       concat(fixed(bar.us, 1), " µs, ", fixed(bar.us / bars.front().us, 2), "×"));
    y += kPitch;
  }
  return svg(y, marks);
}

}  // namespace cukiln::bench
