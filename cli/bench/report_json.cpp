#include <laneway/laneway.h>

#include <nlohmann/json.hpp>

#include "cli/bench/report.h"

namespace lw::cli {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json describe(const GpuInfo& gpu) { return {{"name", gpu.name}, {"driver", or_null(gpu.driver)}, {"cuda", gpu.cuda}}; }

Json describe(const Fallback& fallback) { return {{"side", fallback.side}, {"reason", fallback.reason}}; }

Json describe(const Ratios& ratios) {
  return {{"throughput", ratios.throughput},
          {"p50", ratios.p50},
          {"p99", ratios.p99},
          {"device_memory", or_null(ratios.device_memory)}};
}

Json describe(const Report& report, const Result& result) {
  const Outcome& outcome = result.outcome;
  const Figures figures = outcome.figures.value_or(Figures{});
  const auto measured = [&](const Json& value) { return outcome.figures ? value : Json(); };
  return {{"side", result.side},
          {"threads", outcome.threads},
          {"error", outcome.error.empty() ? Json() : Json(outcome.error)},
          {"fallback", result.fallback ? describe(*result.fallback) : Json()},
          {"items_per_second", measured(report.items_per_second(figures))},
          {"p50_ms", measured(figures.p50_ms)},
          {"p99_ms", measured(figures.p99_ms)},
          {"device_mib", or_null(figures.device_mib)},
          {"load_seconds", measured(figures.load_seconds)},
          {"warm_seconds", measured(figures.warm_seconds)},
          {"requests", measured(figures.requests)},
          {"checked", measured(figures.checked)},
          {"largest_error", measured(figures.largest_error)},
          {"ratios", result.ratios ? describe(*result.ratios) : Json()}};
}

}  // namespace

std::string to_json(const Report& report) {
  Json inputs = Json::array();
  for (const TensorInfo& input : report.inputs) {
    inputs.push_back({{"name", input.name}, {"dtype", std::string(name_of(input.dtype))}, {"shape", input.shape}});
  }
  Json results = Json::array();
  for (const Result& result : report.results) results.push_back(describe(report, result));
  const Json oracle = {
      {"name", report.oracle.name}, {"tolerance", report.tolerance}, {"separation", report.oracle.separation}};
  const Json whole = {{"laneway_version", laneway_version()},
                      {"ort_version", or_null(report.ort_version)},
                      {"model", report.model},
                      {"against_model", or_null(report.against_model)},
                      {"device", report.device},
                      {"gpu", report.gpu ? describe(*report.gpu) : Json()},
                      {"precision", report.precision},
                      {"seconds", report.seconds},
                      {"batch", report.batch},
                      {"inputs", inputs},
                      {"oracle", oracle},
                      {"ok", report.ok()},
                      {"results", results}};
  return whole.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace lw::cli
