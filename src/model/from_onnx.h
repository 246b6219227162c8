#pragma once

#include "base/precision.h"
#include "model/compiled_model.h"

namespace lw::model {

// Whether ONNX Runtime may run the nodes that the engine refuses.
enum class FallbackMode : uint8_t {
  Off,
  On,
  Late,  // only those that are not refused until a request reaches them
};

struct CompileOptions {
  Precision precision = Precision::Default;
  FallbackMode fallback = FallbackMode::On;
  bool deterministic = false;
  std::optional<OnDemand> on_demand;
};

// Compiles all that does not depend on a request. On a device of ONNX Runtime's, the model is one session.
std::unique_ptr<CompiledModel> from_onnx(const Engine& engine, onnx::Model file, const CompileOptions& options);

}  // namespace lw::model
