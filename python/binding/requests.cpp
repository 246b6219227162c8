#include "requests.h"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "values.h"

namespace lw::python {
namespace {

// The caller's tensors, kept alive apart from the dicts that named them.
class Operands {
 public:
  // False unless each is None, or a dict from names to plain arrays and Buffers.
  bool take(nb::handle inputs, nb::handle outputs) {
    if (!take_all(inputs, false)) return false;
    input_count_ = named_.size();
    return outputs.is_none() || take_all(outputs, true);
  }

  laneway_request request(std::optional<double> timeout = {}, Interruption* interruption = nullptr) const {
    return {.struct_size = sizeof(laneway_request),
            .inputs = named_.data(),
            .input_count = input_count_,
            .outputs = named_.data() + input_count_,
            .output_count = named_.size() - input_count_,
            .timeout_seconds = timeout == 0.0 ? -1 : timeout.value_or(0),
            .should_cancel = interruption != nullptr ? Interruption::has_come : nullptr,
            .cancel_context = interruption};
  }

  // The caller's own object for an output that it gave, and a new one for any other.
  nb::dict name(const nb::tuple& output_names, std::vector<TensorHandle> results) const {
    nb::dict outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      const nb::handle name = output_names[i];
      const auto given = std::find_if(held_.begin() + static_cast<ptrdiff_t>(input_count_), held_.end(),
                                      [&](const Held& output) { return output.name.equal(name); });
      outputs[name] = given != held_.end() ? given->value : into_object(std::move(results[i]));
    }
    return outputs;
  }

 private:
  struct Held {
    nb::object name;
    nb::object value;
    TensorHandle borrowed;
  };

  bool take_all(nb::handle tensors, bool are_written) {
    if (!PyDict_CheckExact(tensors.ptr())) return false;
    for (const auto& [key, value] : nb::borrow<nb::dict>(tensors)) {
      Py_ssize_t length = 0;
      const char* name = PyUnicode_Check(key.ptr()) ? PyUnicode_AsUTF8AndSize(key.ptr(), &length) : nullptr;
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      if (name == nullptr || std::cmp_not_equal(std::strlen(name), length)) return false;
      TensorHandle borrowed = borrow_array(value, are_written);
      if (!borrowed && !nb::isinstance<Buffer>(value)) return false;
      named_.push_back({name, borrowed ? borrowed.get() : nb::cast<Buffer&>(value).tensor.get()});
      held_.push_back({nb::borrow(key), nb::borrow(value), std::move(borrowed)});
    }
    return true;
  }

  std::vector<laneway_named_tensor> named_;  // the inputs, then the outputs
  std::vector<Held> held_;
  size_t input_count_ = 0;
};

Operands converted(nb::handle inputs, nb::handle outputs) {
  Operands operands;
  if (!operands.take(inputs, outputs)) throw nb::type_error("expected dicts of plain arrays and buffers");
  return operands;
}

// `fill` gets room for a result for each output.
template <typename Fill>
std::vector<TensorHandle> results_of(size_t count, const Fill& fill, const Interruption& interruption = {}) {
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
  explicit Job(const Model& model) : output_names(model.output_names), needs_gpu(model.needs_gpu) {}
  Job(const Job&) = delete;
  Job(Job&&) noexcept = default;

  bool wait(std::optional<double> seconds) const {
    using Clock = std::chrono::steady_clock;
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
    return operands.name(output_names, results_of(output_names.size(), get));
  }

  nb::tuple output_names;
  bool needs_gpu;
  Operands operands;
  FutureHandle future;  // last, since releasing it is what frees the operands' memory
};

struct Ticket {
  TicketHandle handle;
};

nb::object run(const Model& model, nb::handle inputs, nb::handle outputs, std::optional<double> timeout) {
  check_process(model.needs_gpu);
  Operands operands;
  if (!operands.take(inputs, outputs)) return nb::none();
  Interruption interruption;
  const laneway_request request = operands.request(timeout, &interruption);
  const auto fill = [&](laneway_tensor** results) {
    const WithoutGil unlocked;
    return laneway_model_run(model.handle.get(), &request, results);
  };
  return operands.name(model.output_names, results_of(model.output_names.size(), fill, interruption));
}

std::optional<Job> submit(const Model& model, nb::handle inputs, nb::handle outputs, std::optional<double> timeout) {
  check_process(model.needs_gpu);
  Job job(model);
  if (!job.operands.take(inputs, outputs)) return std::nullopt;
  Interruption interruption;
  const laneway_request request = job.operands.request(timeout, &interruption);
  laneway_future* future = nullptr;
  laneway_status status = LANEWAY_OK;
  {
    const WithoutGil unlocked;
    status = laneway_model_submit(model.handle.get(), &request, &future);
    if (status == LANEWAY_OK) add_live_future(future);
  }
  job.future.reset(future);
  interruption.rethrow();
  check(status);
  return job;
}

Ticket enqueue(const Model& model, uintptr_t stream, nb::handle inputs, nb::handle outputs) {
  const Operands operands = converted(inputs, outputs);
  const laneway_request request = operands.request();
  laneway_ticket* ticket = nullptr;
  call([&] { return laneway_model_enqueue(model.handle.get(), reinterpret_cast<void*>(stream), &request, &ticket); });
  return {TicketHandle(ticket)};
}

nb::list allocate_outputs(const Model& model, nb::handle inputs, int memory) {
  check_process(model.needs_gpu);
  const Operands operands = converted(inputs, nb::none());
  const laneway_request request = operands.request();
  const auto allocate = [&](laneway_tensor** results) {
    const WithoutGil unlocked;
    return laneway_model_allocate_outputs(model.handle.get(), &request, static_cast<laneway_memory>(memory), results);
  };
  nb::list buffers;
  for (TensorHandle& tensor : results_of(model.output_names.size(), allocate)) {
    buffers.append(Buffer{nb::none(), std::move(tensor)});
  }
  return buffers;
}

}  // namespace

void bind_requests(nb::module_& module, nb::class_<Model>& model) {
  using nb::arg;
  EndedJobs::start();
  after_fork(EndedJobs::start);
  model.def("run", run, arg("inputs").none(), arg("out").none(), arg("timeout").none())
      .def("submit", submit, arg("inputs").none(), arg("out").none(), arg("timeout").none())
      .def("enqueue", enqueue)
      .def("allocate_outputs", allocate_outputs);

  nb::class_<Job>(module, "Job")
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

  nb::class_<Ticket>(module, "Ticket").def("wait", [](const Ticket& ticket) {
    call([&] { return laneway_ticket_wait(ticket.handle.get()); });
  });
}

}  // namespace lw::python
