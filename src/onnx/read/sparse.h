#pragma once

#include "onnx/read/storage.h"

namespace lw::onnx {

// As a dense tensor, unless that would be huge or of a type that the engine lacks.
StoredTensor decode_sparse_tensor(std::string_view message, Storage& storage);

}  // namespace lw::onnx
