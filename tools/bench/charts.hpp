// Charts as SVG, coloured by the style sheet in report.cpp.
#pragma once

#include <string>
#include <vector>

namespace cukiln::bench {

/// Any bytes as text of HTML or of a quoted attribute.
std::string html_text(const std::string& text);

struct ChartPoint {
  double bytes;
  double value;
  std::size_t series;
  std::string tooltip;
};

/// Values from zero up, over sizes on a logarithmic axis. A `ceiling` above zero is drawn as a line.
std::string scatter_chart(const std::vector<ChartPoint>& points, const std::string& value_name,
                          double ceiling);

struct ChartBar {
  std::string name;
  double us;
  std::size_t series;
};

/// Times side by side, each with its ratio to the first.
std::string bar_chart(const std::vector<ChartBar>& bars);

/// The class that colours a series.
std::string series_class(std::size_t series);

}  // namespace cukiln::bench
