// Calling the C API from Python: errors, the GIL, signals, exit and fork.
#pragma once

#include <laneway/laneway.h>
#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <memory>
#include <string>
#include <string_view>

namespace lw::python {

namespace nb = nanobind;
using Clock = std::chrono::steady_clock;

// Called once, on import.
void watch_process();

// False for the devices that a forked child can use. CUDA, and ONNX Runtime's other providers, do not survive a fork.
bool uses_gpu(std::string_view device);
void note_gpu_in_use();

// Whether this process is a fork of one that had used a GPU. If so, check_process refuses all that needs one.
bool is_forked() noexcept;
void check_process(bool needs_gpu = true);

// How many forks lie between this process and the one that imported the module.
int fork_depth() noexcept;

[[noreturn]] void raise(laneway_status status, const std::string& message);

inline void check(laneway_status status) {
  if (status != LANEWAY_OK) raise(status, laneway_last_error());
}

inline const char* without_nulls(const std::string& text) {
  if (text.find('\0') != std::string::npos) raise(LANEWAY_INVALID_ARGUMENT, "a name or a path has a null character");
  return text.c_str();
}

// Bytes that are not UTF-8 are replaced.
nb::str decoded(const char* text);

class WithoutGil {
 public:
  // Unless `holds_up_exit`, the process may end meanwhile.
  explicit WithoutGil(bool holds_up_exit = true) noexcept;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  bool holds_up_exit_;
  PyThreadState* thread_;
};

template <typename Call>
auto without_gil(const Call& action) {
  const WithoutGil unlocked;
  return action();
}

// For a call to the C API that may take time.
template <typename Call>
void call(const Call& action, bool needs_gpu = true) {
  check_process(needs_gpu);
  check(without_gil(action));
}

// Ends a wait or a run when a signal handler raises an exception, or when the interpreter has gone.
class Interruption {
 public:
  // Also when this callable, unless it is None, gives true.
  explicit Interruption(nb::handle is_cancelled = Py_None) : is_cancelled_(is_cancelled) {}

  // For laneway_request. Called without the GIL.
  static int has_come(void* self) noexcept;

  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  // A loop asks in every round, and taking the GIL from a busy thread takes 5 ms.
  static constexpr std::chrono::milliseconds kBetweenChecks{10};

  nb::handle is_cancelled_;
  Clock::time_point next_check_ = Clock::now() + kBetweenChecks;
  std::exception_ptr exception_;
};

// Requests that must end before the process does. Called without the GIL.
void add_live_future(laneway_future* future);
void release_live_future(laneway_future* future);

// Releasing a model or a runtime may wait for the GPU. What a child inherits stays, since it may be the GPU's.
template <auto release, bool kMayWait>
struct Releaser {
  template <typename Object>
  void operator()(Object* object) const noexcept {
    if (fork_depth() != made_at_depth) return;
    if constexpr (kMayWait) {
      const WithoutGil unlocked;
      release(object);
    } else {
      release(object);
    }
  }

  int made_at_depth = fork_depth();
};

using RuntimeHandle = std::unique_ptr<laneway_runtime, Releaser<laneway_runtime_release, true>>;
using ModelHandle = std::unique_ptr<laneway_model, Releaser<laneway_model_release, true>>;
using FutureHandle = std::unique_ptr<laneway_future, Releaser<release_live_future, true>>;
using TensorHandle = std::unique_ptr<laneway_tensor, Releaser<laneway_tensor_release, false>>;
using TicketHandle = std::unique_ptr<laneway_ticket, Releaser<laneway_ticket_release, false>>;

}  // namespace lw::python
