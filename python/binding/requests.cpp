#include "requests.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "base/fork.h"

namespace lw::python {
namespace {

// `fill` gets room for a result for each output.
template <typename Fill>
std::vector<TensorHandle> results_of(size_t count, const Fill& fill,
                                     const Interruption& interruption = Interruption()) {
  std::vector<laneway_tensor*> filled(count);
  std::vector<TensorHandle> results(count);
  const laneway_status status = fill(filled.data());
  for (size_t i = 0; i < count; ++i) results[i].reset(filled[i]);
  interruption.rethrow();
  check(status);
  return results;
}

// The keys of jobs that have ended, on their way from Laneway's threads to one of Python's.
class EndedJobs {
 public:
  // On import, and in each forked child. None is destroyed: a daemon thread waits on it while the process exits.
  static void start() { current = new EndedJobs; }

  static void add(void* key) {
    EndedJobs& jobs = *current;
    const std::lock_guard lock(jobs.mutex_);
    jobs.keys_.push_back(reinterpret_cast<uintptr_t>(key));
    jobs.added_.notify_one();
  }

  static nb::list wait() {
    std::vector<uintptr_t> taken;
    {
      EndedJobs& jobs = *current;
      const WithoutGil unlocked(false);
      std::unique_lock lock(jobs.mutex_);
      jobs.added_.wait(lock, [&] { return !jobs.keys_.empty(); });
      taken.swap(jobs.keys_);
    }
    nb::list keys;
    for (const uintptr_t key : taken) keys.append(key);
    return keys;
  }

 private:
  static inline EndedJobs* current = nullptr;

  std::mutex mutex_;  // guards keys_
  std::condition_variable added_;
  std::vector<uintptr_t> keys_;
};

struct Job {
  Job(const Model& model, nb::handle inputs, nb::handle outputs, nb::handle output_memory)
      : needs_gpu(model.needs_gpu),
        output_count(model.output_names.size()),
        operands(model, inputs, outputs, output_memory) {}

  void start(const Model& model, std::optional<double> timeout) {
    operands.after.wait();
    Interruption interruption;
    const laneway_request request = operands.request(timeout, interruption);
    laneway_future* started = nullptr;
    const laneway_status status = with_room([&] {
      const laneway_status submitted = laneway_model_submit(model.handle.get(), &request, &started);
      if (submitted == LANEWAY_OK) add_live_future(started);
      return submitted;
    });
    future.reset(started);
    interruption.rethrow();
    check(status);
  }

  bool wait(std::optional<double> seconds) const {
    constexpr double kBetweenSignalChecks = 0.02;
    check_process(needs_gpu);
    if (laneway_future_wait_for(future.get(), 0) != 0) return true;
    if (seconds && (std::isnan(*seconds) || *seconds <= 0)) return false;
    const Clock::time_point start = Clock::now();
    Interruption interruption;
    {
      const WithoutGil unlocked;
      do {
        const double left = seconds.value_or(HUGE_VAL) - std::chrono::duration<double>(Clock::now() - start).count();
        if (left <= 0) return false;
        if (laneway_future_wait_for(future.get(), std::min(left, kBetweenSignalChecks)) != 0) return true;
      } while (Interruption::has_come(&interruption) == 0);
    }
    interruption.rethrow();
    return false;
  }

  nb::dict result() const {
    wait(std::nullopt);
    const auto get = [&](laneway_tensor** results) { return laneway_future_get(future.get(), results); };
    return operands.name(results_of(output_count, get));
  }

  bool needs_gpu;
  size_t output_count;
  Operands operands;
  FutureHandle future;  // last, since releasing it is what frees the operands' memory
};

// What the caller keeps of a request on a stream.
struct Receipt {
  std::shared_ptr<Enqueued> request;
  std::shared_ptr<Operands> captured;  // the memory that the caller's graph names
};

using Outcome = std::pair<nb::dict, std::optional<Receipt>>;

Outcome enqueue(const Model& model, Stream stream, std::shared_ptr<Operands> operands, const laneway_request& request,
                const Interruption& interruption) {
  wait_for_room(stream);
  operands->after.order_before(stream);
  try {
    Ticket ticket;
    const auto fill = [&](laneway_tensor** results) {
      laneway_ticket* made = nullptr;
      const laneway_status status =
          with_room([&] { return laneway_model_enqueue(model.handle.get(), stream.handle(), &request, &made); },
                    !operands->names_outputs());
      ticket = TicketHandle(made);
      return status == LANEWAY_OK ? laneway_ticket_outputs(made, results) : status;
    };
    std::vector<TensorHandle> results = results_of(model.output_names.size(), fill, interruption);
    const auto enqueued = std::make_shared<Enqueued>(ticket, mark(stream));
    size_t new_bytes = 0;
    nb::dict outputs = operands->name(std::move(results), enqueued, &new_bytes);
    if (!enqueued->end()) return {std::move(outputs), Receipt{enqueued, std::move(operands)}};
    hold_behind(stream, operands, enqueued, new_bytes);
    return {std::move(outputs), Receipt{enqueued, nullptr}};
  } catch (...) {
    hold_behind(stream, std::move(operands));  // some of the work may be on the stream
    throw;
  }
}

Outcome run(const Model& model, nb::handle inputs, nb::handle outputs, std::optional<uintptr_t> stream,
            nb::handle output_memory, std::optional<double> timeout, nb::handle is_cancelled, bool reallocates) {
  if (model.gpus.empty()) stream.reset();
  Operands operands(model, inputs, outputs, output_memory, stream);
  operands.reallocates_outputs = reallocates;
  Interruption interruption(is_cancelled);
  const laneway_request request = operands.request(timeout, interruption);
  if (stream) {
    const Stream callers{operands.gpu(), *stream};
    if (model.has_flat_outputs && !operands.allocates_on_host())
      return enqueue(model, callers, std::make_shared<Operands>(std::move(operands)), request, interruption);
    operands.after.stream.reset();
    operands.after.add(callers);
  }
  const auto attempt = [&](laneway_tensor** results) {
    return laneway_model_run(model.handle.get(), &request, results);
  };
  return {run_and_wait(model, operands, interruption, attempt), std::nullopt};
}

}  // namespace

// A failed request may have written over its inputs, so only one that names no output is tried again.
nb::dict run_and_wait(const Model& model, const Operands& operands, const Interruption& interruption,
                      const std::function<laneway_status(laneway_tensor**)>& attempt) {
  operands.after.wait();
  const auto fill = [&](laneway_tensor** results) {
    return with_room([&] { return attempt(results); }, !operands.names_outputs());
  };
  return operands.name(results_of(model.output_names.size(), fill, interruption));
}

void bind_requests(nb::module_& module, nb::class_<Model>& model) {
  using nb::arg;
  EndedJobs::start();
  after_fork(EndedJobs::start);
  model.def("run", run, arg("inputs").none(), arg("out").none(), arg("stream").none(), arg("output_memory").none(),
            arg("timeout").none(), arg("is_cancelled") = nb::none(), arg("reallocates") = false);

  nb::class_<Job>(module, "Job")
      .def(nb::init<const Model&, nb::handle, nb::handle, nb::handle>(), arg("model"), arg("inputs").none(),
           arg("out").none(), arg("output_memory").none())
      .def("awaits_producers", [](const Job& job) { return !job.operands.after.unfinished.empty(); })
      .def("start", &Job::start, arg("model"), arg("timeout").none())
      .def("wait", &Job::wait, arg("seconds").none())
      .def("result", &Job::result)
      .def("cancel",
           [](const Job& job) {
             check_process(job.needs_gpu);
             const WithoutGil unlocked;
             return laneway_future_cancel(job.future.get()) != 0;
           })
      .def("report_end", [](const Job& job, uintptr_t key) {
        check(laneway_future_notify(job.future.get(), EndedJobs::add, reinterpret_cast<void*>(key)));
      });
  module.def("wait_for_ended_jobs", EndedJobs::wait);

  nb::class_<Receipt>(module, "Receipt")
      .def("ready", [](const Receipt& receipt) { return laneway_ticket_ready(receipt.request->end().get()) != 0; })
      .def("wait", [](const Receipt& receipt) { receipt.request->wait(); });
}

}  // namespace lw::python
