// Calling the C API from Python: errors, the GIL, signals, exit and fork.
#pragma once

#include <laneway/laneway.h>
#include <nanobind/nanobind.h>

#include <exception>
#include <memory>
#include <string>
#include <string_view>

namespace lw::python {

namespace nb = nanobind;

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

// For a call to the C API that may take time.
template <typename Call>
void call(const Call& action, bool needs_gpu = true) {
  check_process(needs_gpu);
  check([&] {
    const WithoutGil unlocked;
    return action();
  }());
}

// Ends a wait when a signal handler raises an exception, or when the interpreter has gone.
class Interruption {
 public:
  // For laneway_request. Called without the GIL.
  static int has_come(void* self) noexcept;

  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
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
