#pragma once

#include <span>
#include <string_view>
#include <unordered_map>

#include "scheduler/scheduler.h"

namespace lw {

struct NamedTensor {
  std::string_view name;
  const Tensor* tensor = nullptr;
};

// A request as the caller gives it: by name, in any order, and unchecked.
struct NamedRequest {
  std::vector<NamedTensor> inputs;
  std::vector<NamedTensor> outputs;
  Patience patience;
  Memory output_memory = Memory::Host;
  bool reallocate_outputs = false;
  std::function<void*(size_t output, const Shape&)> place_output;  // may be null
};

struct NamedShape {
  std::string_view name;
  Shape shape;
};

// Throws `kind` for an output that cannot be written into memory that exists already.
void check_has_memory(const TensorInfo& output, ErrorKind kind);

// Checks requests against a model's signature, as far as that can be done without the model's graph.
class RequestBinder {
 public:
  explicit RequestBinder(Signature signature);
  RequestBinder(const RequestBinder&) = delete;
  RequestBinder& operator=(const RequestBinder&) = delete;

  const Signature& signature() const { return signature_; }

  // Of a request, whose initializers follow its other inputs.
  const TensorInfo& input(size_t position) const { return inputs_[position]; }

  // Puts the tensors in the signature's order. Throws InvalidInput, naming the tensor and what was expected of it.
  // The inputs that `may_be_absent` marks are absent if they are left out.
  Request bind(const NamedRequest& named, const std::vector<bool>* may_be_absent = nullptr) const;

  // The same, for inputs that have no data.
  Request bind_shapes(std::span<const NamedShape> shapes) const;

 private:
  Request bind_inputs(const std::vector<NamedTensor>& given, const std::vector<bool>* may_be_absent) const;

  const Signature signature_;
  const std::vector<TensorInfo> inputs_;
  std::unordered_map<std::string_view, size_t> input_positions_;  // the keys point into those
  std::unordered_map<std::string_view, size_t> output_positions_;
};

}  // namespace lw
