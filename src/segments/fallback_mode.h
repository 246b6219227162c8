#pragma once

#include <cstdint>

namespace lw::segments {

// Whether ONNX Runtime may run the nodes that the engine refuses.
enum class FallbackMode : uint8_t {
  Off,
  On,
  Late,  // only those that are not refused until a request reaches them
};

}  // namespace lw::segments
