#pragma once

#include <deque>
#include <random>

#include "streams.h"
#include "subject.h"

namespace lw::stress {

constexpr size_t kThreads = 64;

struct Settings {
  std::string device = "auto";
  size_t runs = 0;
  double seconds = 0;
  double tolerance = 0;  // infinite on the mock GPU, whose kernels do nothing
  size_t arenas = 0;     // 0 for no budget
  std::vector<std::string> files;
};

// A case with the buffers for every way of running it. One thread owns it, so no two requests in flight are alike.
struct Job {
  size_t number = 0;
  Case data;
  laneway::Tensors pinned_inputs;
  laneway::Tensors pinned_outputs;
  laneway::Tensors device_inputs;
  laneway::Tensors device_outputs;
};

// One thread's requests, in every way that the API offers.
class Caller {
 public:
  Caller(size_t number, const Settings& settings, const laneway::Runtime& runtime, const Streams& streams,
         std::deque<Subject>& subjects);

  // Makes one or two requests of one of the models, if that is loaded. Throws if an output is wrong.
  void call();

  size_t checked() const { return checked_; }
  size_t refused() const { return refused_; }
  size_t bad_indices() const { return bad_indices_; }
  double largest_error() const { return largest_error_; }

 private:
  std::chrono::microseconds short_time() { return std::chrono::microseconds(1U << (random_() % 14)); }

  void submit_and_cancel(const laneway::Model& model, const Job& job);
  void run_in_haste(const laneway::Model& model, const Job& job);
  void run_bad_request(const laneway::Model& model, const Job& job);
  void submit_two(const laneway::Model& model, const Job& first, const Job& second);
  void enqueue_pinned(const laneway::Model& model, const Job& job, CUstream stream);
  void enqueue_on_device(const laneway::Model& model, const Job& job, CUstream stream);
  void check(const char* way, const Job& job, const laneway::Tensors& outputs);

  const Settings& settings_;
  const laneway::Runtime& runtime_;
  const Streams& streams_;
  std::deque<Subject>& subjects_;
  std::vector<std::vector<Job>> jobs_;  // by subject
  std::mt19937 random_;
  size_t checked_ = 0;
  size_t refused_ = 0;
  size_t bad_indices_ = 0;
  double largest_error_ = 0;
};

}  // namespace lw::stress
