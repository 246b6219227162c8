#include "boundary.h"

#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <thread>
#include <unordered_set>

#include "base/fork.h"

namespace lw::python {
namespace {

std::atomic<int> forks = 0;
std::atomic<bool> has_used_gpu = false;
std::atomic<bool> has_forked = false;
std::atomic<bool> is_exiting = false;
std::atomic<int> threads_in_library = 0;
unsigned long main_thread = 0;

struct LiveFutures {
  std::mutex mutex;  // guards `all`
  std::unordered_set<laneway_future*> all;
};

// Never destroyed, since daemon threads outlive it. A forked child starts with a new one.
LiveFutures* live_futures = new LiveFutures;

// Runs after the interpreter has gone, and before the static destructors that a running request might need.
void let_work_end() {
  is_exiting = true;
  LiveFutures& futures = *live_futures;
  const auto for_each_future = [&](auto action) {
    const std::lock_guard lock(futures.mutex);
    for (laneway_future* future : futures.all) action(future);
  };
  for_each_future(laneway_future_cancel);
  while (threads_in_library > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  for_each_future(laneway_future_cancel);  // what those threads submitted meanwhile
  for_each_future([](laneway_future* future) { laneway_future_get(future, nullptr); });
}

void enter_child() {
  ++forks;
  has_forked = has_used_gpu.load();
  threads_in_library = 0;
  live_futures = new LiveFutures;
  main_thread = PyThread_get_thread_ident();
}

void restore_thread(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // An interpreter that is shutting down ends daemon threads here by unwinding them, which would abort the process.
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

}  // namespace

void watch_process() {
  main_thread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  lw::after_fork(enter_child);
  Py_AtExit(let_work_end);
}

bool uses_gpu(std::string_view device) { return device != "cpu" && device != "reference"; }

void note_gpu_in_use() { has_used_gpu = true; }

int fork_depth() noexcept { return forks.load(std::memory_order_relaxed); }

bool is_forked() noexcept { return has_forked.load(std::memory_order_relaxed); }

void check_process(bool needs_gpu) {
  if (!needs_gpu || !is_forked()) return;
  raise(LANEWAY_UNSUPPORTED,
        "a GPU cannot be used in a process that was forked after a runtime for one was created, since CUDA does not "
        "survive a fork; use multiprocessing's \"spawn\" or \"forkserver\" method, or load models after the fork");
}

void raise(laneway_status status, const std::string& message) {
  const nb::object types = nb::module_::import_("laneway._errors").attr("BY_STATUS");
  const nb::object type = types[nb::int_(static_cast<int>(status))];
  PyErr_SetObject(type.ptr(), decoded(message.c_str()).ptr());
  throw nb::python_error();
}

nb::str decoded(const char* text) {
  PyObject* string = PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "replace");
  if (string == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(string);
}

WithoutGil::WithoutGil(bool holds_up_exit) noexcept : holds_up_exit_(holds_up_exit) {
  if (holds_up_exit_) ++threads_in_library;
  thread_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  if (holds_up_exit_) --threads_in_library;
  restore_thread(thread_);
}

int Interruption::has_come(void* self) noexcept {
  auto& interruption = *static_cast<Interruption*>(self);
  if (is_exiting || interruption.exception_) return 1;
  const bool can_cancel = !interruption.is_cancelled_.is_none();
  if (Clock::now() < interruption.next_check_ || (!can_cancel && PyThread_get_thread_ident() != main_thread)) return 0;
  PyThreadState* const thread = PyGILState_GetThisThreadState();
  // It may never come back, and must not hold up the exit then.
  --threads_in_library;
  restore_thread(thread);
  ++threads_in_library;
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (can_cancel && nb::bool_(interruption.is_cancelled_())) raise(LANEWAY_CANCELLED, "the request was cancelled");
  } catch (const std::exception&) {
    interruption.exception_ = std::current_exception();
  }
  PyEval_SaveThread();
  interruption.next_check_ = Clock::now() + kBetweenChecks;
  return interruption.exception_ ? 1 : 0;
}

void add_live_future(laneway_future* future) {
  const std::lock_guard lock(live_futures->mutex);
  live_futures->all.insert(future);
}

void release_live_future(laneway_future* future) {
  {
    const std::lock_guard lock(live_futures->mutex);
    live_futures->all.erase(future);
  }
  laneway_future_release(future);
}

}  // namespace lw::python
