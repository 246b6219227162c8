// What a model would be on the engine. Neither needs a device, and both throw as loading does.
#pragma once

#include "model/from_onnx.h"
#include "plan/footprint.h"

namespace lw::model {

// For people: the stages that loading would compile, and how each is batched.
std::string describe(const onnx::Model& file, Precision precision);

// What requests of one shape need of a device.
struct Footprint {
  std::vector<std::shared_ptr<const plan::Plan>> plans;
  plan::ArenaNeed arena;  // the most that a stage needs
  bool is_exact = true;   // otherwise sizes depend on data, and some requests may need more
  Signature signature;    // with what loading has inferred
};

// The inputs need no data.
Footprint footprint_of(const onnx::Model& file, Precision precision, std::vector<Tensor> inputs);

// The plans that loading would compile, with no help from ONNX Runtime.
std::vector<std::shared_ptr<const plan::Plan>> plans_of(const onnx::Model& file, Precision precision);

}  // namespace lw::model
