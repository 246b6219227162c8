#pragma once

#include "onnx/region_model.h"
#include "ort/session.h"

namespace lw::ort {

// Nodes that the engine lacks, on the CPU provider. Safe from any thread.
class Region : public std::enable_shared_from_this<Region> {
 public:
  // A plain host tensor, an absent value, or a value of a type that only ONNX Runtime has.
  struct Operand {
    Tensor tensor;
    std::shared_ptr<OrtValue> foreign;
  };

  // `fault` is why the engine takes one of the nodes to be invalid, if it does. It then leads the region's errors.
  Region(const Library& library, const onnx::Model& whole, const onnx::RegionModel& region, std::string fault = "");

  // As inferred. A size that is not known is the symbol 0, and a rank of 0 may be an unknown one too.
  const std::vector<onnx::ValueType>& output_types() const { return output_types_; }

  // Takes the region's sources.
  std::vector<Operand> run(const std::vector<Operand>& inputs) const;

 private:
  template <typename Action>
  void explaining(const Action& action) const;

  const Library& library_;
  std::string fault_;
  std::vector<std::pair<Tensor, Owned<OrtValue>>> weights_;  // the session borrows them
  std::unique_ptr<Session> session_;
  std::vector<onnx::ValueType> output_types_;
};

// Gives the model's untyped outputs the types that ONNX Runtime infers.
void infer_untyped_outputs(const Library& library, onnx::Model& model);

}  // namespace lw::ort
