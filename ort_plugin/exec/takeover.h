// A program's requests for ONNX Runtime's CUDA and TensorRT providers, turned into sessions with the plugin.
#pragma once

#include <onnxruntime_c_api.h>

namespace lw::exec {

// Replaces functions in `api`, which is a copy of `real`. Only for one library in a process.
void take_over(OrtApi& api, const OrtApi& real);

// These two are for ONNX Runtime's functions that are outside its table, once that has been taken over.
OrtStatus* ask_for_gpu(OrtSessionOptions* options, int device_id) noexcept;

// Whether sessions with these options go to Laneway.
bool is_taken(const OrtSessionOptions* options) noexcept;

}  // namespace lw::exec
