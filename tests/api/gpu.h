// The caller's side of the GPU tests: its own streams, graphs and contexts, made through the driver.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <laneway/laneway.hpp>
#include <optional>
#include <thread>

#include "cuda/driver.h"
#include "support/devices.h"

namespace laneway::test {

using lw::cuda::check;
using lw::cuda::driver;

// The driver's functions that Laneway itself has no use for.
struct CallerDriver {
  CUresult (*create_context)(CUcontext*, unsigned flags, CUdevice) = nullptr;
  CUresult (*destroy_context)(CUcontext) = nullptr;
  CUresult (*synchronize_context)() = nullptr;
  CUresult (*wait_for_value)(CUstream, CUdeviceptr, cuuint32_t value, unsigned flags) = nullptr;
};

const CallerDriver& caller_driver();
CUcontext current_context();

// Makes a context of GPU 0 current while it lives.
class Context {
 public:
  enum Kind : uint8_t { kPrimary, kOwn };

  explicit Context(Kind kind);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  CUcontext get() const { return context_; }

 private:
  Kind kind_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

// A non-blocking stream of the current context.
class Stream {
 public:
  Stream() { check(driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "create a stream"); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { driver().cuStreamDestroy(stream_); }

  CUstream get() const { return stream_; }

 private:
  CUstream stream_ = nullptr;
};

void synchronize(CUstream stream);

// Orders on `stream` a copy of each tensor of `from` into the one of its name in `to`.
void copy(const Tensors& from, const Tensors& to, CUstream stream);

// A finished copy of the tensors in another kind of memory.
Tensors clone(const Tensors& tensors, Memory memory);

// What `record` orders on a stream, captured in global mode, which forbids the most.
class Graph {
 public:
  Graph(CUstream stream, const std::function<void()>& record);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { driver().cuGraphExecDestroy(executable_); }

  CUgraphExec get() const { return executable_; }
  void launch(CUstream stream) const { check(driver().cuGraphLaunch(executable_, stream), "launch a graph"); }

 private:
  CUgraphExec executable_ = nullptr;
};

// Holds back all later work on a stream. A watchdog ends the stall, so that a call that wrongly waits cannot hang.
class Stall {
 public:
  explicit Stall(CUstream stream);
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;
  ~Stall();

  bool timed_out() const { return timed_out_; }

 private:
  CUstream stream_;
  Tensor gate_;
  std::promise<void> ended_;
  std::atomic<bool> timed_out_ = false;
  std::thread watchdog_;
};

// Needs a GPU, and runs in its primary context.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    LANEWAY_NEEDS_GPU();
    context_.emplace(Context::kPrimary);
  }

  static const Runtime& runtime() { return shared_runtime("cuda"); }

 private:
  std::optional<Context> context_;
};

}  // namespace laneway::test
