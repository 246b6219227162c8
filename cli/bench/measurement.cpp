#include "cli/bench/measurement.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <set>

#include "base/paths.h"
#include "device/profile.h"
#include "trace/trace_file.h"

namespace lw::cli {
namespace {

constexpr double kDefaultWarmUpSeconds = 10;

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

Speed speed_of(const Round& round) {
  if (round.calls.empty()) fail(ErrorKind::Device, "every request failed: {}", round.failure);
  std::vector<float> latencies;
  latencies.reserve(round.calls.size());
  for (const Call& call : round.calls) latencies.push_back(call.latency_ms);
  return {latencies.size(), round.seconds, static_cast<double>(round.items) / round.seconds, percentile(latencies, 50),
          percentile(latencies, 99)};
}

RuntimeFigures between(const laneway_stats& before, const laneway_stats& after) {
  const auto requests = [](const laneway_stats& stats) {
    return stats.mean_batch_size * static_cast<double>(stats.batches);
  };
  const uint64_t batches = std::max<uint64_t>(after.batches - before.batches, 1);
  return {(requests(after) - requests(before)) / static_cast<double>(batches), after.split - before.split,
          after.variants_compiled - before.variants_compiled, after.shapes_tuned - before.shapes_tuned,
          static_cast<double>(after.peak_device_bytes) / 0x1p20};
}

}  // namespace

Measurement::Measurement(const Job& job, std::span<const Workload> workloads, Side& side,
                         std::function<double()> device_mib)
    : job_(job),
      workloads_(workloads),
      side_(side),
      device_mib_(std::move(device_mib)),
      crew_(side, workloads, 0, job.measured_models()) {
  if (job.watch_memory && device_mib_) watch_.emplace(device_mib_);
  if (job.beside_threads > 0) beside_.emplace(side, workloads, job.measured_models(), 1);
}

Outcome Measurement::at(int threads) {
  Figures figures;
  load_seconds_ += seconds_taken([&] {
    crew_.load(threads);
    if (beside_) beside_->load(job_.beside_threads);
  });
  figures.load_seconds = load_seconds_;
  if (!first_result_seconds_) first_result_seconds_ = load_seconds_ + crew_.start();
  figures.first_result_seconds = *first_result_seconds_;
  // Where shapes vary, the first sight of each is by default part of what is measured.
  const double warm_up_seconds = job_.warm_up_seconds.value_or(crew_.varies() ? 0 : kDefaultWarmUpSeconds);
  figures.warm_seconds = seconds_taken([&] {
    if (warm_up_seconds > 0) crew_.warm(threads);
    if (beside_ && job_.warm_up_seconds != 0.0) beside_->warm(job_.beside_threads);
    crew_.grow_to(threads);
    if (beside_) beside_->grow_to(job_.beside_threads);
    warm_up(warm_up_seconds);
  });

  const std::optional<laneway_stats> before = side_.stats();
  auto [round, beside] = run(job_.limits);
  if (before) figures.runtime = between(*before, *side_.stats());
  if (device_mib_) figures.device_mib = device_mib_();
  figures.speed = speed_of(round);
  if (beside_) figures.beside = speed_of(beside);
  figures.failed = round.failed + beside.failed;
  // Among other threads, a request's time is mostly its wait for theirs.
  if (crew_.varies() && warm_up_seconds == 0 && threads == 1 && !beside_)
    figures.first_runs = compare_first_runs(round.calls);

  Outcome outcome{.threads = threads, .samples = std::move(round.samples)};
  std::ranges::move(beside.samples, std::back_inserter(outcome.samples));
  if (figures.failed > 0) {
    outcome.error =
        text("{} of {} requests failed: {}", figures.failed, figures.failed + round.calls.size() + beside.calls.size(),
             round.failed > 0 ? round.failure : beside.failure);
  }
  if (watch_) {
    outcome.timeline = watch_->timeline();
    figures.device_mib = std::ranges::max(outcome.timeline.changes, {}, &MemoryReading::mib).mib;
  }
  outcome.figures = figures;
  if (job_.diagnoses && outcome.error.empty()) add_diagnosis(outcome);
  if (job_.profile && outcome.error.empty()) add_profile(outcome);
  return outcome;
}

Measurement::Rounds Measurement::run(const Limits& limits) {
  if (!beside_) return {crew_.run(limits)};
  std::packaged_task<Round(std::stop_token)> keep_busy(
      [&](const std::stop_token& stop) { return beside_->run({.seconds = limits.seconds}, stop); });
  std::future<Round> beside = keep_busy.get_future();
  std::jthread thread(std::move(keep_busy));
  Round measured = crew_.run(limits);
  thread.request_stop();
  return {std::move(measured), beside.get()};
}

// A lane or a thread that gets its arena, its handles or its graph shows as more device memory or more throughput.
// Random shapes make rounds uneven, so theirs are longer and more must agree.
void Measurement::warm_up(double most_seconds) {
  constexpr double kNoise = 1.05;
  const int calm_rounds_needed = crew_.varies() ? 3 : 1;
  const Limits limits{.seconds = short_round_seconds() * (crew_.varies() ? 3 : 1)};
  double best = 0;
  double memory = 0;
  double elapsed = 0;
  for (int calm_rounds = 0; calm_rounds < calm_rounds_needed && elapsed < most_seconds;) {
    const bool was_tuning = side_.is_tuning();
    const auto [measured, beside] = run(limits);
    if (measured.failed + beside.failed > 0) {
      throw Error(ErrorKind::Device, measured.failed > 0 ? measured.failure : beside.failure);
    }
    const double throughput = speed_of(measured).items_per_second;
    const double memory_now = device_mib_ ? device_mib_() : 0;
    const bool is_calm = throughput <= best * kNoise && memory_now <= memory && !was_tuning && !side_.is_tuning();
    calm_rounds = is_calm ? calm_rounds + 1 : 0;
    best = std::max(best, throughput);
    memory = memory_now;
    elapsed += measured.seconds;
  }
}

double Measurement::short_round_seconds() const { return std::min(0.1, job_.limits.seconds.value_or(1) / 4); }

// This and the profile each have a round of their own, so that what is timed pays nothing for them.
void Measurement::add_diagnosis(Outcome& outcome) {
  const trace::Recording recording;
  run({.seconds = short_round_seconds(), .requests = job_.limits.requests});
  trace::Timeline timeline = recording.timeline();
  for (const trace::Summary& summary : trace::summarise(timeline)) {
    const auto lines = summary.lines();
    outcome.diagnosis = {summary.figures, {lines.begin(), lines.end()}};
  }
  if (job_.trace.empty()) return;
  traced_.push_back(std::move(timeline));
  try {
    trace::write_trace(path_of(job_.trace), traced_);
  } catch (const Error& error) {
    outcome.error = error.what();
  }
}

void Measurement::add_profile(Outcome& outcome) {
  try {
    const Profiler profiler;
    const size_t requests = crew_.run({.seconds = short_round_seconds()}).calls.size();
    if (requests > 0) outcome.profile = profile_of(profiler.time_steps(), requests);
  } catch (const Error& error) {
    outcome.error = text("the steps could not be timed: {}", error.what());
  }
}

FirstRuns Measurement::compare_first_runs(const std::vector<Call>& calls) {
  constexpr int kLaterRuns = 2;
  const auto excess = [](double first_ms, double later_ms) { return first_ms - (2 * later_ms + 2); };
  FirstRuns runs;
  std::set<std::pair<size_t, Shape>> seen;
  std::vector<float> ratios;
  for (const auto& [request, first_ms] : calls) {
    Shape sizes;
    for (const Tensor& input : workloads_[request.model].request(request.number)) {
      sizes.insert(sizes.end(), input.shape.begin(), input.shape.end());
    }
    if (!seen.emplace(request.model, sizes).second) continue;

    const float later_ms = crew_.repeat(request, kLaterRuns);
    ratios.push_back(first_ms / later_ms);
    if (excess(first_ms, later_ms) > 0) ++runs.stalled;
    if (runs.shapes++ == 0 || excess(first_ms, later_ms) > excess(runs.worst_first_ms, runs.worst_later_ms)) {
      runs.worst_first_ms = first_ms;
      runs.worst_later_ms = later_ms;
    }
  }
  runs.median_ratio = percentile(ratios, 50);
  return runs;
}

}  // namespace lw::cli
