#pragma once

namespace laneway::test {

// From the first call on, faults spare ONNX Runtime's own code, and live_handles() counts the objects that it gives
// to Laneway. Call it while no model is loaded.
void wrap_ort();

}  // namespace laneway::test
