#pragma once

#include "server/protocol/documents.h"

namespace lw::server {

// Where Inference-Header-Content-Length is 0, the body is the data of the model's only input, and gives its free size.
InferRequest decode_raw_request(const Bytes& body, const ModelFacts& model);

}  // namespace lw::server
