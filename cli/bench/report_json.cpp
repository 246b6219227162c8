#include <algorithm>
#include <cmath>
#include <laneway/laneway.hpp>
#include <nlohmann/json.hpp>

#include "cli/bench/report.h"

namespace lw::cli {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <typename T>
Json unless_empty(const T& value) {
  return value == T() ? Json() : Json(value);
}

Json describe(const GpuInfo& gpu) { return {{"name", gpu.name}, {"driver", or_null(gpu.driver)}, {"cuda", gpu.cuda}}; }

Json describe(const Fallback& fallback) { return {{"side", fallback.side}, {"reason", fallback.reason}}; }

Json describe(const Ratios& ratios) {
  return {{"throughput", ratios.throughput},
          {"p50", ratios.p50},
          {"p99", ratios.p99},
          {"device_memory", or_null(ratios.device_memory)}};
}

Json describe(const Speed& speed) {
  return {{"items_per_second", speed.items_per_second},
          {"p50_ms", speed.p50_ms},
          {"p99_ms", speed.p99_ms},
          {"requests", speed.requests},
          {"seconds", speed.seconds}};
}

Json describe(const FirstRuns& runs) {
  return {{"shapes", runs.shapes},
          {"stalled", runs.stalled},
          {"median_ratio", runs.median_ratio},
          {"worst_first_ms", runs.worst_first_ms},
          {"worst_later_ms", runs.worst_later_ms}};
}

Json describe(const RuntimeFigures& runtime) {
  return {{"mean_batch_size", runtime.mean_batch_size},
          {"split", runtime.split},
          {"variants_compiled", runtime.variants_compiled},
          {"shapes_tuned", runtime.shapes_tuned},
          {"peak_charged_mib", runtime.peak_charged_mib}};
}

// Of the changes in each short span it keeps the highest and the last, so no peak and no lasting level is lost.
Json describe(const Timeline& timeline) {
  constexpr double kSpans = 150;
  const double span = timeline.changes.back().seconds / kSpans;
  Json points = Json::array();
  for (auto first = timeline.changes.begin(); first != timeline.changes.end();) {
    const auto end = std::find_if(first + 1, timeline.changes.end(),
                                  [&](const MemoryReading& next) { return next.seconds > first->seconds + span; });
    const auto highest = std::ranges::max_element(first, end, {}, &MemoryReading::mib);
    for (; first != end; ++first) {
      if (first == highest || first + 1 == end)
        points.push_back({std::round(first->seconds * 1000) / 1000, first->mib});
    }
  }
  return {{"readings", timeline.readings}, {"points", points}};
}

Json describe(const Profile& profile) {
  Json steps = Json::array();
  for (const StepGroup& group : profile) {
    steps.push_back({{"names", group.names},
                     {"work", group.work},
                     {"kernel", group.kernel},
                     {"batch", group.batch},
                     {"launches", group.launches},
                     {"microseconds", group.microseconds},
                     {"flops", group.flops},
                     {"bytes", group.bytes}});
  }
  return {{"microseconds", for_a_request(profile, &StepGroup::microseconds)},
          {"flops", for_a_request(profile, &StepGroup::flops)},
          {"bytes", for_a_request(profile, &StepGroup::bytes)},
          {"steps", steps}};
}

Json describe(const Diagnosis& diagnosis) {
  if (diagnosis.lines.empty()) return {};
  const trace::Figures& figures = diagnosis.figures;
  return {{"limit", trace::name_of(figures.limit)},
          {"busy", figures.busy},
          {"copies", figures.copies},
          {"fallback", figures.fallback},
          {"host", figures.host},
          {"idle", figures.idle},
          {"short_of_memory", figures.short_of_memory}};
}

template <typename T>
Json describe(const std::optional<T>& value) {
  return value ? describe(*value) : Json();
}

Json describe(const Result& result) {
  const Outcome& outcome = result.outcome;
  const Figures figures = outcome.figures.value_or(Figures{});
  Json measured = describe(figures.speed);
  measured.update({{"failed", figures.failed},
                   {"device_mib", or_null(figures.device_mib)},
                   {"load_seconds", figures.load_seconds},
                   {"first_result_seconds", figures.first_result_seconds},
                   {"warm_seconds", figures.warm_seconds},
                   {"checked", figures.checked},
                   {"largest_error", figures.largest_error},
                   {"runtime", describe(figures.runtime)},
                   {"beside", describe(figures.beside)},
                   {"first_runs", describe(figures.first_runs)},
                   {"memory", outcome.timeline.readings > 0 ? describe(outcome.timeline) : Json()},
                   {"profile", outcome.profile.empty() ? Json() : describe(outcome.profile)},
                   {"diagnosis", describe(outcome.diagnosis)},
                   {"ratios", describe(result.ratios)}});
  Json whole = {{"side", result.side},
                {"threads", outcome.threads},
                {"error", unless_empty(outcome.error)},
                {"fallback", describe(result.fallback)}};
  for (const auto& [key, value] : measured.items()) whole[key] = outcome.figures ? value : Json();
  return whole;
}

Json describe_inputs(const Workload& workload) {
  Json inputs = Json::array();
  for (size_t i = 0; i < workload.signature().inputs.size(); ++i) {
    const TensorInfo& input = workload.signature().inputs[i];
    inputs.push_back(
        {{"name", input.name}, {"dtype", std::string(name_of(input.dtype))}, {"shape", workload.largest_shape(i)}});
  }
  return inputs;
}

}  // namespace

std::string to_json(const Report& report) {
  const Job& job = report.job;
  const Workload& first = report.workloads[0];
  Json results = Json::array();
  for (const Result& result : report.results) results.push_back(describe(result));
  std::vector<std::string> models = job.models;
  models.resize(job.measured_models());
  const Json beside = {{"model", job.models.back()}, {"threads", job.beside_threads}};
  const Json oracle = {{"name", unless_empty(report.checks.oracle)},
                       {"compare", report.checks.compare},
                       {"tolerance", report.checks.tolerance},
                       {"separation", report.checks.separation}};
  const Json whole = {{"laneway_version", laneway_version()},
                      {"ort_version", or_null(report.ort_version)},
                      {"model", job.models[0]},
                      {"models", models},
                      {"beside", job.beside_threads > 0 ? beside : Json()},
                      {"against_model", or_null(report.against_model)},
                      {"device", job.settings.device},
                      {"gpu", describe(report.gpu)},
                      {"precision", job.settings.precision},
                      {"memory_budget", unless_empty(job.settings.for_runtime().memory_budget)},
                      {"max_batch", unless_empty(job.settings.max_batch)},
                      {"priority", job.settings.priority},
                      {"deterministic", job.settings.deterministic},
                      {"seconds", or_null(job.limits.seconds)},
                      {"requests", or_null(job.limits.requests)},
                      {"dims", job.dims},
                      {"batch", first.varies() ? Json() : Json(first.items_in(first.request(0)))},
                      {"inputs", describe_inputs(first)},
                      {"oracle", oracle},
                      {"ok", report.ok()},
                      {"results", results}};
  return whole.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace lw::cli
