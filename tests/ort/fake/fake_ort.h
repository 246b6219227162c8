// A stand-in for ONNX Runtime's library. It records how providers are attached and, as DirectML does, it breaks when
// two calls overlap. Whatever the model, each output is twice the first input, which is float32.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace laneway::test {

struct FakeOrt {
  // What it is. Set these before Laneway opens it.
  std::string release = "1.24.0";
  std::vector<std::string> providers{"DmlExecutionProvider", "CPUExecutionProvider"};
  std::string attach_error;          // fails every attachment
  std::function<void()> during_run;  // called inside each Run

  // What it saw. Read these while no call is under way.
  std::vector<std::string> sessions;  // how each was set up
  std::vector<int64_t> rows_run;      // the first size of each Run's first input
  std::atomic<int> open_sessions = 0;
  std::atomic<int> overlaps = 0;
};

}  // namespace laneway::test

extern "C" [[gnu::visibility("default")]] laneway::test::FakeOrt* fake_ort();
