#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <cmath>

#include "server/service.h"

namespace lw::server {
namespace {

using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

// The figures are kept where they arise, and gathered here for each scrape.
class Scrape {
 public:
  void gauge(const char* name, const char* help, double value, const Labels& labels = {}) {
    add(name, help, MetricType::Gauge, labels).gauge.value = value;
  }

  void counter(const char* name, const char* help, double value, const Labels& labels = {}) {
    add(name, help, MetricType::Counter, labels).counter.value = value;
  }

  // `counts` has one more than `bounds`.
  void histogram(const char* name, const char* help, std::span<const double> bounds, std::span<const uint64_t> counts,
                 double sum, const Labels& labels = {}) {
    auto& histogram = add(name, help, MetricType::Histogram, labels).histogram;
    histogram.sample_sum = sum;
    for (size_t i = 0; i < counts.size(); ++i) {
      histogram.sample_count += counts[i];
      histogram.bucket.push_back({histogram.sample_count, i < bounds.size() ? bounds[i] : INFINITY});
    }
  }

  std::string serialise() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& add(const std::string& name, const char* help, MetricType type, const Labels& labels) {
    auto family = std::ranges::find(families_, "laneway_" + name, &prometheus::MetricFamily::name);
    if (family == families_.end()) family = families_.insert(family, {"laneway_" + name, help, type});
    return family->metric.emplace_back(prometheus::ClientMetric{.label = labels});
  }

  std::vector<prometheus::MetricFamily> families_;
};

void add_counts(Scrape& scrape, const Usage::Figures& figures, const std::string& model) {
  scrape.counter("requests_total", "Inference requests that have ended",
                 figures.facts.succeeded.count + figures.facts.failed.count, {{"model", model}});
  for (const auto& [status, count] : figures.errors) {
    scrape.counter("errors_total", "Inference requests that failed", count,
                   {{"model", model}, {"cause", info_of(status).label}});
  }
}

void add_model(Scrape& scrape, const ServedModel& served) {
  const Labels labels{{"model", served.facts.name}};
  const Usage::Figures figures = served.usage->figures();
  const auto add_times = [&](const char* name, const char* help, const Histogram& histogram, const Times& times) {
    scrape.histogram(name, help, Histogram::kBounds, histogram.counts, Seconds(times.time).count(), labels);
  };
  add_counts(scrape, figures, served.facts.name);
  add_times("request_seconds", "From a request's arrival to its answer", figures.total, figures.facts.succeeded);
  add_times("queue_seconds", "A request's wait for its batch to start", figures.queued, figures.facts.queued);
  add_times("compute_seconds", "The time of a request's batch, with its copies", figures.computed,
            figures.facts.computed);
  scrape.gauge("requests_in_flight", "Requests that wait or run", served.usage->in_flight, labels);
  if (served.sequences) scrape.gauge("sequences", "Sequences that are open", served.sequences->size(), labels);
  scrape.gauge("model_version", "The version that answers by default", std::stod(served.facts.version), labels);
}

void add_version(Scrape& scrape, const ServedModel& served) {
  const UsageFacts facts = served.version_usage->figures().facts;
  const Labels labels{{"model", served.facts.name}, {"version", served.facts.version}};
  scrape.counter("version_requests_total", "Inference requests for a version that have ended",
                 facts.succeeded.count + facts.failed.count, labels);
  scrape.counter("version_errors_total", "Inference requests for a version that failed", facts.failed.count, labels);
}

void add_runtime(Scrape& scrape, const laneway::Stats& stats) {
  constexpr std::array<double, LANEWAY_BATCH_SIZE_BUCKETS - 1> kSizes{1, 2, 4, 8, 16, 32, 64};
  scrape.histogram("batch_size", "Requests in a batch", kSizes, stats.batch_sizes,
                   std::round(stats.mean_batch_size * stats.batches));
  for (const auto& [kind, bytes] : {std::pair("weights", stats.weight_bytes), std::pair("arenas", stats.arena_bytes),
                                    std::pair("tuning", stats.tuning_bytes), std::pair("tensors", stats.tensor_bytes),
                                    std::pair("reserve", stats.reserve_bytes)}) {
    scrape.gauge("device_memory_bytes", "Device memory that is held", bytes, {{"kind", kind}});
  }
  scrape.gauge("device_memory_peak_bytes", "The most device memory that has been held", stats.peak_device_bytes);
  scrape.gauge("device_memory_budget_bytes", "The most device memory; 0 for no limit", stats.memory_budget);
  scrape.gauge("pinned_memory_bytes", "Pinned host memory that is held", stats.pinned_bytes);
}

}  // namespace

std::string describe_metrics(Service& service) {
  Scrape scrape;
  add_counts(scrape, service.unplaced.figures(), "");
  const ServedModels models = service.repository().served();
  for (size_t i = 0; i < models.size(); ++i) {
    const bool is_highest = i + 1 == models.size() || models[i + 1]->facts.name != models[i]->facts.name;
    if (is_highest) add_model(scrape, *models[i]);
    add_version(scrape, *models[i]);
  }
  add_runtime(scrape, service.runtime().stats());
  scrape.gauge("buffered_bytes", "Requests and responses in host memory", service.buffered_bytes);
  scrape.gauge("http_connections", "Open HTTP connections", service.http_connections);
  scrape.gauge("grpc_calls", "gRPC calls in progress", service.grpc_calls);
  return scrape.serialise();
}

}  // namespace lw::server
