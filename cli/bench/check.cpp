#include "cli/bench/check.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <set>
#include <utility>

#include "cli/bench/accuracy.h"

namespace lw::cli {

Checker::Checker(const Job& job, std::span<const Workload> workloads, RightOutputs right_outputs, double tolerance,
                 double seconds)
    : job_(job),
      workloads_(workloads),
      right_outputs_(std::move(right_outputs)),
      tolerance_(tolerance),
      seconds_(seconds) {}

void Checker::check(Outcome& outcome) {
  std::vector<Sample> samples = std::exchange(outcome.samples, {});
  const auto beside = std::ranges::partition(
      samples, [&](const Sample& sample) { return sample.request.model < job_.measured_models(); });
  const double share = beside.empty() ? seconds_ : seconds_ / 2;
  ask_about_some({samples.begin(), beside.begin()}, share);
  ask_about_some(beside, share);
  for (const Sample& sample : samples) {
    if (known_.contains(sample.request)) compare(sample, *known_.at(sample.request), outcome);
  }
}

// Half of the time goes to the smallest requests, which makes them many, and half to requests of any size.
void Checker::ask_about_some(std::span<const Sample> samples, double seconds) {
  std::set<RequestId> requests;
  for (const Sample& sample : samples) requests.insert(sample.request);
  std::vector<std::pair<size_t, RequestId>> sized;
  for (const RequestId request : requests) {
    if (known_.contains(request)) continue;
    size_t bytes = 0;
    for (const Tensor& input : workloads_[request.model].request(request.number)) bytes += input.bytes();
    sized.emplace_back(bytes, request);
  }

  const auto start = std::chrono::steady_clock::now();
  const auto ask_until = [&](double limit) {
    for (const auto& [bytes, request] : sized) {
      known_.emplace(request, &right_outputs_(request));
      if (std::chrono::steady_clock::now() - start >= std::chrono::duration<double>(limit)) break;
    }
    std::erase_if(sized, [&](const auto& entry) { return known_.contains(entry.second); });
  };
  std::ranges::sort(sized);
  ask_until(seconds / 2);
  if (std::chrono::steady_clock::now() - start >= std::chrono::duration<double>(seconds)) return;
  std::shuffle(sized.begin(), sized.end(), std::mt19937(sized.size()));
  ask_until(seconds);
}

void Checker::compare(const Sample& sample, const Tensors& expected, Outcome& outcome) const {
  Figures& figures = *outcome.figures;
  ++figures.checked;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Tensor& actual = sample.outputs.at(i);
    const double distance = error_by(job_.metric, actual, expected[i]);
    if (distance <= figures.largest_error) continue;
    figures.largest_error = distance;
    if (distance <= tolerance_) continue;
    const size_t model = sample.request.model;
    const bool same_type =
        actual.dtype == expected[i].dtype && (actual.shape == expected[i].shape || job_.metric == Metric::Rows);
    outcome.error = text("{}output {} of thread {} is wrong: {}",
                         job_.models.size() > 1 ? printable(job_.models[model]) + ": " : "",
                         quote(workloads_[model].signature().outputs[i].name), sample.thread,
                         same_type ? text("its error is {:.2g}, and the tolerance {:g}", distance, tolerance_)
                                   : text("expected {}, got {}", format_type(expected[i]), format_type(actual)));
  }
}

}  // namespace lw::cli
