#include "cli/bench/report.h"

#include <algorithm>

#include "cli/console.h"

namespace lw::cli {
namespace {

constexpr std::string_view kFigureColumns = "{:<10}{:>7}{:>11}{:>10}{:>10}{:>7}{:>8}{:>8}{:>9}{:>9}";
constexpr std::string_view kRatioColumns = "  |{:>9}{:>7}{:>7}{:>7}";

std::string rate(double items) { return text("{:.{}f}", items, items < 100 ? 2 : 0); }

std::string row_of(const Result& result) {
  const Figures& figures = *result.outcome.figures;
  const Speed& speed = figures.speed;
  std::string row = text(kFigureColumns, result.side, result.outcome.threads, rate(speed.items_per_second),
                         text("{:.3f}", speed.p50_ms), text("{:.3f}", speed.p99_ms),
                         figures.runtime ? text("{:.1f}", figures.runtime->mean_batch_size) : "-",
                         figures.device_mib ? text("{:.0f}", *figures.device_mib) : "-",
                         text("{:.2f}", figures.load_seconds), figures.checked, text("{:.1e}", figures.largest_error));
  if (const std::optional<Ratios>& ratios = result.ratios) {
    const auto format = [](std::optional<double> ratio) { return ratio ? text("{:.2f}", *ratio) : "-"; };
    row += text(kRatioColumns, format(ratios->throughput), format(ratios->p50), format(ratios->p99),
                format(ratios->device_memory));
  }
  return row;
}

void print_notes(const Report& report, const Figures& figures) {
  if (figures.speed.requests + figures.failed < report.job.limits.requests) {
    print_line(text("  time ran out after {} requests", figures.speed.requests + figures.failed));
  }
  if (figures.runtime && figures.runtime->split > 0) {
    print_line(text("  {} requests were split to fit the budget", figures.runtime->split));
  }
  if (const std::optional<Speed>& beside = figures.beside) {
    print_line(text("  beside: {} items/s, p50 {:.3f} ms, p99 {:.3f} ms", rate(beside->items_per_second),
                    beside->p50_ms, beside->p99_ms));
  }
  if (const std::optional<FirstRuns>& runs = figures.first_runs) {
    print_line(text(
        "  first runs of {} shapes: typically {:.2f} times a later run; {} stalled; at worst {:.3f} ms against {:.3f}",
        runs->shapes, runs->median_ratio, runs->stalled, runs->worst_first_ms, runs->worst_later_ms));
  }
}

void print_profile(const Profile& profile, const std::optional<GpuInfo>& gpu) {
  constexpr size_t kCostliest = 8;
  constexpr size_t kLongestWork = 110;
  constexpr std::string_view kColumns = "  {:>6}{:>6}{:>6}{:>9}{:>9}{:>7}  {}";
  const double total = for_a_request(profile, &StepGroup::microseconds);
  print_line(text("  for a request, kernels take {:.1f} us, do {:.3g} GFLOP and move {:.3g} MB; the costliest:", total,
                  for_a_request(profile, &StepGroup::flops) / 1e9, for_a_request(profile, &StepGroup::bytes) / 1e6));
  print_line(text(kColumns, "share", "steps", "batch", "us each", "TFLOP/s", "GB/s", "kernel: work"));
  for (const StepGroup& group : std::span(profile).first(std::min(kCostliest, profile.size()))) {
    const std::string work = group.work.substr(0, kLongestWork) + (group.work.size() > kLongestWork ? "..." : "");
    print_line(text(kColumns, text("{:.0f}%", 100 * group.microseconds * group.launches / total), group.names.size(),
                    group.batch, text("{:.1f}", group.microseconds),
                    text("{:.1f}", group.flops / group.microseconds / 1e6),
                    text("{:.0f}", group.bytes / group.microseconds / 1e3), text("{}: {}", group.kernel, work)));
    if (!gpu || !is_cliff(profile, group, *gpu)) continue;
    constexpr size_t kMostNames = 3;
    const size_t shown = std::min(group.names.size(), kMostNames);
    print_line(text("       ^ slow, at {:.1f}% of the card's limit. It comes from {}{}",
                    100 * share_of_limit(group, *gpu), join(std::span(group.names).first(shown)),
                    shown < group.names.size() ? text(" and {} more", group.names.size() - shown) : ""));
  }
}

}  // namespace

bool Report::ok() const {
  return std::ranges::all_of(results, [](const Result& result) { return result.outcome.error.empty(); });
}

void print_heading(const Report& report) {
  const Job& job = report.job;
  print_line(text("On {}{}, precision {}", job.settings.device, report.gpu ? text(" ({})", report.gpu->name) : "",
                  job.settings.precision));
  for (size_t model = 0; model < job.models.size(); ++model) {
    const bool is_beside = model >= job.measured_models();
    print_line(printable(job.models[model]) + (is_beside ? text(", beside, from {} threads", job.beside_threads) : ""));
    const std::vector<TensorInfo>& inputs = report.workloads[model].signature().inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      print_line(text("  {}: {}", printable(inputs[i].name), report.workloads[model].describe(i)));
    }
  }
  std::string titles = text(kFigureColumns, "side", "threads", "items/s", "p50 ms", "p99 ms", "batch", "MiB", "load s",
                            "checked", "error");
  if (report.ort_version) {
    print_line(text("Against ONNX Runtime {}{}. Right of the bar: Laneway's figure over that side's.",
                    *report.ort_version, report.against_model ? " running " + printable(*report.against_model) : ""));
    titles += text(kRatioColumns, "items/s", "p50", "p99", "MiB");
  }
  print_line("\n" + titles);
}

void print_result(const Report& report, const Result& result) {
  const Outcome& outcome = result.outcome;
  if (outcome.figures) {
    print_line(row_of(result));
    print_notes(report, *outcome.figures);
    for (const std::string& line : outcome.diagnosis.lines) print_line("  " + line);
    if (!outcome.profile.empty()) print_profile(outcome.profile, report.gpu);
  }
  if (result.fallback) {
    print_line(text("  these are the figures of {}: {}", result.fallback->side, result.fallback->reason));
  }
  if (!outcome.error.empty()) {
    print_error(
        text("{} on {} thread{}: {}", result.side, outcome.threads, outcome.threads == 1 ? "" : "s", outcome.error));
  }
}

void print_checks(const Checks& checks) {
  if (checks.oracle.empty()) return;
  print_line(text("\nOutputs were checked by {} to {:g} against {}.", checks.compare, checks.tolerance, checks.oracle));
  if (checks.separation <= checks.tolerance) {
    print_line("Different requests give nearly the same outputs, so the check would not see them mixed up.");
  }
}

}  // namespace lw::cli
