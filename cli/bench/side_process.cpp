#include "cli/bench/side_process.h"

#include <cstdlib>

#include "base/process.h"
#include "cli/bench/gpu.h"
#include "cli/bench/measurement.h"
#include "cli/bench/wire.h"
#include "cli/commands.h"

namespace lw::cli {
namespace {

void answer(const Outcome& outcome) {
  std::string bytes;
  encode(outcome, bytes);
  send_to_parent(bytes);
}

// Answers with the failure if `work` throws, and ends the process. Releasing many sessions takes seconds, and after a
// failed capture it can crash, so no destructor runs.
template <typename Work>
[[noreturn]] void exit_after(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    answer({.error = error.what(), .refused = error.kind() == ErrorKind::Unsupported});
  } catch (const std::exception& error) {
    answer({.error = error.what()});
  }
  std::_Exit(0);
}

[[noreturn]] void measure(const Job& job) {
  const std::vector<Workload> workloads = workloads_of(job);
  const std::unique_ptr<const Gpu> gpu = job.gpu ? std::make_unique<Gpu>(*job.gpu) : nullptr;
  std::function<double()> device_mib;
  if (gpu) {
    device_mib = [&, bare_context = static_cast<double>(gpu->used_bytes())] {
      return (static_cast<double>(gpu->used_bytes()) - bare_context) / 0x1p20;
    };
  }

  const auto side =
      job.side == "laneway" ? make_laneway_side(job, workloads) : make_ort_side(job, workloads, gpu.get());
  Measurement measurement(job, workloads, *side, device_mib);
  exit_after([&] {
    for (const int threads : job.thread_counts) answer(measurement.at(threads));
  });
}

}  // namespace

void bench_side() {
  const Job job = [] {
    const std::string message = receive_from_parent();
    std::string_view bytes = message;
    return decode<Job>(bytes);
  }();
  exit_after([&] { measure(job); });
}

std::vector<Outcome> run_side(const Job& job) {
  std::string message;
  encode(job, message);
  const ChildResult child = run_child(kBenchSideCommand, message);

  std::vector<Outcome> outcomes;
  for (std::string_view bytes = child.answer; !bytes.empty();) outcomes.push_back(decode<Outcome>(bytes));
  // A failure also stands for the thread counts that the side did not reach.
  const bool said_why = !outcomes.empty() && !outcomes.back().figures;
  const Outcome failure =
      said_why ? outcomes.back()
               : Outcome{.error = "its process " + (child.failure.empty() ? "ended without a result" : child.failure)};
  outcomes.resize(job.thread_counts.size(), failure);
  for (size_t i = 0; i < outcomes.size(); ++i) outcomes[i].threads = job.thread_counts[i];
  return outcomes;
}

}  // namespace lw::cli
