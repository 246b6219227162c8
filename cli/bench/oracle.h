#pragma once

#include <string>
#include <vector>

#include "cli/bench/job.h"
#include "onnx/model.h"

namespace lw::ort {
class Library;
}

namespace lw::cli {

struct Oracle {
  std::string name;
  double separation = 0;  // the least error that swapping two neighbouring examples' outputs would give
};

// Fills in the outputs of the examples, with the CPU provider of `library`. Where that is null, it takes the ORT that
// the cpu device would or, if there is none that runs the model, the reference device.
Oracle consult_oracle(const onnx::Model& model, const ort::Library* library, std::vector<Example>& examples);

}  // namespace lw::cli
