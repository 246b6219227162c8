#include "cli/bench/report.h"

#include <algorithm>

#include "cli/console.h"

namespace lw::cli {
namespace {

constexpr std::string_view kFigureColumns = "{:<10}{:>7}{:>11}{:>10}{:>10}{:>8}{:>8}{:>9}";
constexpr std::string_view kRatioColumns = "  |{:>9}{:>7}{:>7}{:>7}";

}  // namespace

bool Report::ok() const {
  return std::ranges::all_of(results, [](const Result& result) { return result.outcome.error.empty(); });
}

void print_heading(const Report& report) {
  print_line(text("{} on {}{}, precision {}", printable(report.model), report.device,
                  report.gpu ? text(" ({})", report.gpu->name) : "", report.precision));
  for (const TensorInfo& input : report.inputs) print_line(text("  {}: {}", printable(input.name), format_type(input)));
  print_line(text("Outputs are checked to {:g} against {}.", report.tolerance, report.oracle.name));
  if (report.oracle.separation <= report.tolerance) {
    print_line("Different requests give nearly the same outputs, so the check would not see them mixed up.");
  }
  std::string titles = text(kFigureColumns, "side", "threads", "items/s", "p50 ms", "p99 ms", "MiB", "load s", "error");
  if (report.ort_version) {
    print_line(text("Against ONNX Runtime {}{}. Right of the bar: Laneway's figure over that side's.",
                    *report.ort_version, report.against_model ? " running " + printable(*report.against_model) : ""));
    titles += text(kRatioColumns, "items/s", "p50", "p99", "MiB");
  }
  print_line("\n" + titles);
}

void print_result(const Report& report, const Result& result) {
  const Outcome& outcome = result.outcome;
  if (const std::optional<Figures>& figures = outcome.figures) {
    const double items = report.items_per_second(*figures);
    std::string row = text(kFigureColumns, result.side, outcome.threads, text("{:.{}f}", items, items < 100 ? 2 : 0),
                           text("{:.3f}", figures->p50_ms), text("{:.3f}", figures->p99_ms),
                           figures->device_mib ? text("{:.0f}", *figures->device_mib) : "-",
                           text("{:.2f}", figures->load_seconds), text("{:.1e}", figures->largest_error));
    if (const std::optional<Ratios>& ratios = result.ratios) {
      const auto format = [](std::optional<double> ratio) { return ratio ? text("{:.2f}", *ratio) : "-"; };
      row += text(kRatioColumns, format(ratios->throughput), format(ratios->p50), format(ratios->p99),
                  format(ratios->device_memory));
    }
    print_line(row);
  }
  if (result.fallback) {
    print_line(text("  these are the figures of {}: {}", result.fallback->side, result.fallback->reason));
  }
  if (!outcome.error.empty()) {
    print_error(
        text("{} on {} thread{}: {}", result.side, outcome.threads, outcome.threads == 1 ? "" : "s", outcome.error));
  }
}

}  // namespace lw::cli
