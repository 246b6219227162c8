// The commonly used part of ONNX Runtime's C++ API, over laneway.hpp. Include it in place of <onnxruntime_cxx_api.h>
// and link laneway::laneway. docs/from-ort.md says what each option does.
//
// The classes are in an inline namespace, so other files of the program may go on using ONNX Runtime itself.
#ifndef LANEWAY_ONNXRUNTIME_HPP
#define LANEWAY_ONNXRUNTIME_HPP

#ifdef ORT_API_VERSION
#error "<laneway/onnxruntime.hpp> replaces ONNX Runtime's headers; a file cannot include both"
#endif

#include <laneway/onnxruntime/session.hpp>

#endif
