// One step of a model that runs in parts.
#pragma once

#include <variant>

#include "onnx/part.h"
#include "segments/context.h"

namespace lw::ort {
class Region;
}

namespace lw::segments {

class Program;
struct Position;

// A segment's plan on the device: to the scheduler, a model like any other. Safe from any thread.
class LoadedSegment {
 public:
  explicit LoadedSegment(LoadedModel model) : model_(std::make_shared<const LoadedModel>(std::move(model))) {}

  const Executable& executable() const { return *model_->executable; }
  std::shared_ptr<ModelQueue> queue(const Scheduler& scheduler, const QueueOptions& options) const;

 private:
  const std::shared_ptr<const LoadedModel> model_;
  mutable std::mutex mutex_;  // guards queues_
  mutable std::map<QueueOptions, std::shared_ptr<ModelQueue>> queues_;
};

// Nodes that the engine runs. If their results are all shape arithmetic, it has no plan.
struct Segment {
  onnx::Part part;                         // without its graph
  std::vector<bool> is_read_by_region;     // for each result
  std::unique_ptr<LoadedSegment> loaded;   // where there is a device
  std::shared_ptr<const plan::Plan> plan;  // where there is none
};

// Nodes that ONNX Runtime runs.
struct Fallback {
  std::shared_ptr<const ort::Region> region;
  std::vector<size_t> sources;  // among the live values
  std::vector<std::string> reasons;

  // As for a Part. A request that seems invalid must not send all later ones this way.
  std::vector<size_t> symbols;
  onnx::Guards guards;
};

// If, Loop or Scan, which the host runs.
struct Control {
  const onnx::Node* node = nullptr;
  std::vector<Program*> bodies;  // for If: then, else
};

struct Stage {
  std::variant<Segment, Fallback, Control> work;
  std::vector<onnx::ValueType> types;  // of the live values that it is made for
  onnx::Names results;
  Position* next = nullptr;
  std::vector<size_t> kept;  // the next position's live values, among this one's followed by the results
  mutable std::atomic<uint64_t> last_use = 0;
};

}  // namespace lw::segments
