// A plan as the body of a loop whose shapes stay the same, so that a device can run it with no help from the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace lw {

class Ticket;

// The request has the inputs of the first round, and its outputs get those of the last. Ports are the plan's.
struct Rounds {
  // A tensor with an entry for each round. An entry is as large as its port, and lies in `height` equal stretches.
  struct Sequence {
    size_t port = 0;
    std::byte* start = nullptr;  // of round 0's entry, in device memory
    ptrdiff_t step = 0;          // to the next round's
    size_t height = 1;
    size_t pitch = 0;
  };
  struct Carry {
    size_t output = 0;
    size_t input = 0;
  };

  int64_t first = 0;
  int64_t end = 0;  // after `first`
  std::vector<Carry> carried;
  std::vector<Sequence> scanned;    // inputs
  std::vector<Sequence> stacked;    // outputs
  std::optional<size_t> counter;    // an input of int64, which gets the round's number
  std::optional<size_t> condition;  // an output of bool, which ends the loop once it is false

  // A costly round gains more from libraries and batches, which only the host can give it, than its launch costs.
  bool must_be_cheap = false;

  // If it is set, the host follows the loop to its end, and stops it within a round once this is true.
  std::function<bool()> should_stop;
};

struct RoundsRun {
  std::shared_ptr<Ticket> ticket;  // null where the device has no streams
  // These two are known only to a host that has followed the loop. A device may pause before the end.
  int64_t end = 0;
  bool goes_on = true;
};

}  // namespace lw
