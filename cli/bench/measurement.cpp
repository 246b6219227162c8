#include "cli/bench/measurement.h"

#include <algorithm>
#include <chrono>

#include "cli/bench/accuracy.h"

namespace lw::cli {
namespace {

double seconds_taken(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// By nearest rank.
double percentile(std::vector<float>& values, size_t percent) {
  const auto rank = values.begin() + static_cast<std::ptrdiff_t>((values.size() * percent - 1) / 100);
  std::ranges::nth_element(values, rank);
  return *rank;
}

}  // namespace

Measurement::Measurement(const Job& job, const Signature& signature, Side& side,
                         std::function<std::optional<double>()> device_mib)
    : job_(job), signature_(signature), side_(side), device_mib_(std::move(device_mib)), crew_(side, job.examples) {}

Outcome Measurement::at(int threads) {
  Figures figures;
  load_seconds_ += seconds_taken([&] { side_.load(threads); });
  figures.load_seconds = load_seconds_;
  figures.warm_seconds = seconds_taken([&] {
    crew_.grow_to(threads);
    warm_up();
  });

  Round round = crew_.run(job_.seconds);
  figures.device_mib = device_mib_();
  figures.requests = round.latencies_ms.size();
  figures.requests_per_second = round.requests_per_second();
  figures.p50_ms = percentile(round.latencies_ms, 50);
  figures.p99_ms = percentile(round.latencies_ms, 99);

  Outcome outcome{.threads = threads};
  check(round.samples, figures, outcome.error);
  outcome.figures = figures;
  return outcome;
}

// A lane or a thread that gets its arena, its handles or its graph shows as more device memory or more throughput.
void Measurement::warm_up() {
  constexpr int kMostRounds = 20;
  constexpr double kLongestRound = 0.1;
  constexpr double kNoise = 1.05;
  double best = 0;
  std::optional<double> memory;
  for (int round = 0; round < kMostRounds; ++round) {
    const double throughput = crew_.run(std::min(kLongestRound, job_.seconds / 4)).requests_per_second();
    const std::optional<double> memory_now = device_mib_();
    if (throughput <= best * kNoise && memory_now <= memory) return;
    best = std::max(best, throughput);
    memory = memory_now;
  }
}

void Measurement::check(const std::vector<Sample>& samples, Figures& figures, std::string& error) const {
  figures.checked = samples.size();
  for (const Sample& sample : samples) {
    const std::vector<Tensor>& expected = job_.examples[sample.example].outputs;
    for (size_t i = 0; i < expected.size(); ++i) {
      const Tensor& actual = sample.outputs.at(i);
      const double distance = relative_error(actual, expected[i]);
      if (distance <= figures.largest_error) continue;
      figures.largest_error = distance;
      if (distance <= job_.tolerance) continue;
      const bool same_type = actual.dtype == expected[i].dtype && actual.shape == expected[i].shape;
      error = text("output {} of thread {} is wrong: {}", quote(signature_.outputs[i].name),
                   sample.example / kExamplesPerThread,
                   same_type ? text("its error is {:.2g}, and the tolerance {:g}", distance, job_.tolerance)
                             : text("expected {}, got {}", format_type(expected[i]), format_type(actual)));
    }
  }
}

}  // namespace lw::cli
