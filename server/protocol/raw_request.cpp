#include "server/protocol/raw_request.h"

#include <algorithm>

namespace lw::server {

InferRequest decode_raw_request(const Bytes& body, const ModelFacts& model) {
  constexpr const char* kMeaning = "Inference-Header-Content-Length is 0, so the body is one raw tensor";
  if (model.inputs.size() != 1)
    refuse(Status::Invalid, "{}, but the model has {} inputs", kMeaning, model.inputs.size());
  const TensorFacts& declared = model.inputs[0];
  WireTensor input{declared.name, declared.dtype, declared.shape, body};
  size_t elements = 1;
  if (input.dtype == DType::String) {
    std::string data;
    append_string(data, body.view);
    input.data = Bytes::own(std::move(data));
  } else {
    elements = body.view.size() / size_of(input.dtype);
  }

  Shape& shape = input.shape;
  if (model.max_batch_size > 0 && std::ranges::count(shape, -1) > 1) shape[0] = 1;
  if (std::ranges::count(shape, -1) > 1) {
    refuse(Status::Invalid, "{}, but its length cannot give all the sizes of input {}, [{}]", kMeaning,
           quote(input.name), join(shape));
  }
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    *free = static_cast<int64_t>(elements / std::max<size_t>(count_elements(input), 1));
  }
  settle(input);
  return {.inputs = {std::move(input)}, .wants_binary = true};
}

}  // namespace lw::server
