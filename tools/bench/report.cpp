#include "tools/bench/report.hpp"

#include <algorithm>
#include <cukiln/detail/text.hpp>
#include <map>

#include "tools/bench/charts.hpp"
#include "tools/bench/flags.hpp"

namespace cukiln::bench {
namespace {

using detail::concat;

constexpr const char* kStyleSheet = R"(
:root { color-scheme: light dark; --ink: #1c2128; --faint: #59636e; --rule: #d8dee4; --paper: #fff; --bad: #c4262e }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --faint: #9da7b3; --rule: #30363d; --paper: #0d1117; --bad: #ff7b72 }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid var(--rule) }
p { color: var(--faint); margin: .4rem 0; overflow-wrap: anywhere }
a { color: inherit }
summary { cursor: pointer; margin: .8rem 0; font-weight: 600 }
.wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .2rem .5rem; border-bottom: 1px solid var(--rule) }
.number { text-align: right; white-space: nowrap }
.failed { color: var(--bad) }
svg { display: block; width: 100%; margin: .4rem 0 1rem }
text { font-size: 12px; fill: var(--faint) }
.grid { stroke: var(--rule) }
.ceiling { stroke: var(--ink); stroke-dasharray: 5 4 }
circle, rect { fill: currentColor }
circle { fill-opacity: .75 }
.cut { fill-opacity: .35 }
.key { white-space: nowrap; margin-right: 1rem }
.s0 { color: #2f7ed8 } .s1 { color: #e67e22 } .s2 { color: #1a9e77 } .s3 { color: #cc79a7 }
.s4 { color: #8e6bd4 } .s5 { color: #b8a200 } .s6 { color: #56b4e9 } .s7 { color: #8c8c8c }
)";

/// Below this many FLOPs for each byte, work is bound by memory on every supported GPU.
constexpr double kComputeBoundIntensity = 20;

/// The rows of one routine, from every run.
class Section {
 public:
  void add(const Row& row, const std::string& series_name) {
    if (entries_.empty()) shared_ = row.settings;
    std::erase_if(shared_,
                  [&](const auto& setting) { return std::ranges::count(row.settings, setting) == 0; });
    const std::size_t series = std::ranges::find(series_, series_name) - series_.begin();
    if (series == series_.size() && row.is_timed()) series_.push_back(series_name);
    entries_.push_back({&row, series_name, series});
  }

  std::string html() const {
    std::string text = concat("<p>", html_text(settings_text(shared_)), "</p>\n<p>");
    for (std::size_t series = 0; series < series_.size(); ++series) {
      text += concat(R"(<span class="key"><span class=")", series_class(series), "\">●</span> ",
                     html_text(series_[series]), "</span> ");
    }
    return concat(text, "</p>\n", rate_charts(), side_by_side(), table());
  }

 private:
  struct Entry {
    const Row* row;
    std::string series_name;
    std::size_t series;
  };

  std::string case_name(const Row& row) const {
    Settings own = row.settings;
    std::erase_if(own, [&](const auto& setting) { return std::ranges::count(shared_, setting) != 0; });
    if (!row.l2.empty() && row.l2 != name_of(L2State::written)) own.emplace_back("l2", row.l2);
    return row.routine.empty() ? row.command : settings_text(own);
  }

  std::string rate_charts() const {
    std::vector<ChartPoint> shares;
    std::vector<ChartPoint> rates;
    bool any_compute_bound = false;
    for (const auto& [row, series_name, series] : entries_) {
      if (!row->is_timed()) continue;
      const std::string tooltip =
          concat(series_name, " ", case_name(*row), ": ", fixed(row->timing.median_us, 2), " µs");
      if (row->copy_us > 0) shares.push_back({row->bytes, row->share_of_copy(), series, tooltip});
      rates.push_back({row->bytes, row->tflops(), series, tooltip});
      any_compute_bound |= row->flops > kComputeBoundIntensity * row->bytes;
    }
    return scatter_chart(shares, "share of a copy of the same traffic", 1) +
           (any_compute_bound ? scatter_chart(rates, "TFLOP/s", 0) : "");
  }

  std::string side_by_side() const {
    std::vector<std::string> order;
    std::map<std::string, std::vector<ChartBar>> cases;
    for (const auto& [row, series_name, series] : entries_) {
      if (!row->is_timed()) continue;
      std::vector<ChartBar>& bars = cases[case_name(*row)];
      if (std::ranges::count(bars, series, &ChartBar::series) != 0) continue;
      bars.push_back({series_name, row->timing.median_us, series});
      if (bars.size() == 2) order.push_back(case_name(*row));
    }
    std::string text;
    for (const std::string& name : order)
      text += concat("<p>", html_text(name), "</p>", bar_chart(cases[name]));
    return text.empty()
               ? text
               : concat("<details open><summary>Back ends side by side; shorter is faster</summary>\n", text,
                        "</details>\n");
  }

  std::string table() const {
    std::string text =
        R"(<details open><summary>Rows</summary><div class="wide"><table><tr><th>Case<th>Tag<th>Back end)";
    for (const char* heading : {"Time, µs", "TB/s", "TFLOP/s", "Of a copy"})
      text += concat(R"(<th class="number">)", heading);
    text += "<th>Method<th>Check\n";
    for (const Entry& entry : entries_) {
      const Row& row = *entry.row;
      text +=
          concat("<tr title=\"", html_text(row.command),
                 row.status == "failed" || row.check == "failed" ? R"(" class="failed)" : "", "\"><td>",
                 html_text(case_name(row)), "<td>", html_text(row.tag), "<td>", html_text(entry.series_name));
      if (!row.is_timed()) {
        text +=
            concat(R"(<td colspan="6">)",
                   html_text(row.status == "ok" ? "not timed" : concat(row.status, ": ", row.message)), "\n");
        continue;
      }
      for (const std::string& figure : row.figures()) text += concat(R"(<td class="number">)", figure);
      text += concat("<td>", html_text(row.method), "<td>", html_text(row.check), "\n");
    }
    return text + "</table></div></details>\n";
  }

  std::vector<Entry> entries_;
  std::vector<std::string> series_;
  Settings shared_;
};

}  // namespace

std::string html_report(const std::string& title, const std::vector<NamedResults>& runs) {
  std::string page =
      concat(report_start, R"(<meta name="viewport" content="width=device-width, initial-scale=1"><title>)",
             html_text(title), "</title><style>", kStyleSheet, "</style><h1>", html_text(title), "</h1>\n");
  std::map<std::string, Section> sections;
  for (const auto& [name, results] : runs) {
    page +=
        concat("<p>",
               html_text(concat(name, ": ", results.about("gpu"), ", driver ", results.about("driver"),
                                " (CUDA ", results.about("cuda_driver"), "), NVRTC ", results.about("nvrtc"),
                                ", cuKiln ", results.about("cukiln"), ", ", results.about("date"))),
               "</p>\n");
    for (const Row& row : results.rows) {
      sections[row.routine.empty() ? "unreadable lines" : row.routine].add(
          row, runs.size() == 1 ? row.backend : concat(row.backend, " (", name, ")"));
    }
  }
  std::string contents;
  std::string body;
  for (int number = 0; const auto& [routine, section] : sections) {
    contents += concat(R"(<a class="key" href="#r)", ++number, "\">", html_text(routine), "</a> ");
    body += concat("<h2 id=\"r", number, "\">", html_text(routine), "</h2>\n", section.html());
  }
  return concat(page, "<p>", sections.size() > 1 ? contents : "", "</p>\n", body, "</html>\n");
}

}  // namespace cukiln::bench
