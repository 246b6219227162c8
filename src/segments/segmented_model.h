// A model that does not lower as one graph.
#pragma once

#include "segments/context.h"
#include "segments/fallback_mode.h"

namespace lw::segments {

class Program;

// Safe from any thread.
class SegmentedModel : public std::enable_shared_from_this<SegmentedModel> {
 public:
  // Compiles all that does not depend on a request. `why_not_whole` is what lowering it as one graph gave.
  SegmentedModel(const onnx::Model& model, Precision precision, FallbackMode fallback, const Engine& engine,
                 std::string why_not_whole);
  SegmentedModel(const SegmentedModel&) = delete;
  SegmentedModel& operator=(const SegmentedModel&) = delete;
  ~SegmentedModel();

  // For a scheduler on the host device. Its segments queue on the engine's scheduler, with these options.
  std::shared_ptr<const LoadedModel> open(const QueueOptions& options);

 private:
  class Runner;

  Context context_;
  std::unique_ptr<Program> program_;
  std::string why_not_whole_;
  onnx::Model completed_;  // with what the parts show of its outputs
};

// Its lanes are the requests that may be on their way through segments at once.
std::shared_ptr<Device> open_host_device();

}  // namespace lw::segments
