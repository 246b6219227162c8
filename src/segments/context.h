#pragma once

#include <set>

#include "device/plan_loader.h"
#include "onnx/refusals.h"
#include "scheduler/scheduler.h"

namespace lw::ort {
class Library;
}

namespace lw::segments {

// What all the models of a runtime run on. Without a device, stages can be planned and not run.
struct Engine {
  std::shared_ptr<Device> device;
  std::shared_ptr<Scheduler> scheduler;
  std::string ort_library;  // a path; empty to look for one
  std::shared_ptr<std::atomic<uint64_t>> variants_compiled = std::make_shared<std::atomic<uint64_t>>(0);
};

// What the stages of one model share. Safe from any thread.
class Context {
 public:
  Context(onnx::Model model, Precision precision, bool falls_back, Engine engine)
      : model(std::move(model)), precision(precision), engine(std::move(engine)), falls_back_(falls_back) {}

  // Throws Unsupported, with all the refusals, unless there are none or ONNX Runtime may take them.
  void accept(const onnx::Refusals& refusals);

  // From now on. Before any request.
  void allow_fallback() { falls_back_ = true; }

  // Logs the operators that have been accepted since the last call.
  void announce();

  std::vector<std::string> operators();

  // Throws DeviceUnavailable.
  const ort::Library& library() const;

  const onnx::Model model;
  const Precision precision;
  const Engine engine;
  PlanLoader loader;

 private:
  bool falls_back_;
  mutable std::atomic<const ort::Library*> library_ = nullptr;
  std::mutex mutex_;  // guards what follows
  std::set<std::string> operators_;
  std::vector<std::string> unannounced_;
};

}  // namespace lw::segments
