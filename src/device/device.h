// What a device must offer.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/cancellation.h"
#include "base/random_key.h"
#include "base/tensor.h"
#include "device/residency.h"
#include "device/rounds.h"

namespace lw {

namespace plan {
struct Plan;
}

class DeviceStream;
class PlannedExecutable;
class WeightMemory;

// Tensors in the order of the model's signature. If any initializer is fed, all of them follow the inputs, and those
// that are not fed are absent. Input types, ranks and fixed sizes agree with it already.
struct Request {
  std::vector<Tensor> inputs;
  std::vector<std::optional<Tensor>> outputs;  // where to write; the device checks their types and shapes
  bool deterministic = false;                  // use nothing that tuning chose
  RandomKey random_key;
  Memory output_memory = Memory::Host;   // for the outputs that are empty; a device sees only Host
  bool reallocates_outputs = false;      // one of the wrong shape counts as empty; a device never sees that
  bool is_counted = true;                // otherwise it is a stage of another request, which `stats` counts
  Cancellation* cancellation = nullptr;  // for one that goes through stages
};

// What the scheduler needs to know of a request that a device has accepted.
struct Demand {
  // Requests of one model with equal keys may share a batch. Without one, the request runs alone.
  std::optional<std::vector<int64_t>> key;
  int64_t rows = 1;       // its share of a batch; at least 1 where there is a key
  size_t lane_bytes = 0;  // to run it alone
};

// One request, or several with equal keys.
struct Batch {
  std::span<Request* const> requests;
  int64_t rows = 1;        // those of the requests, or more on a device that pads: it repeats rows to make up the rest
  bool is_urgent = false;  // goes ahead of other batches on the device
  // Where the plan takes the requests as one list: its sizes, and its inputs after theirs. They have their outputs.
  std::span<const int64_t> sizes;
  std::span<const Tensor> tables;
};

// All that a run changes. A lane serves any model of its device, one batch at a time.
class Lane {
 public:
  virtual ~Lane() = default;

  // The size of its arena.
  virtual size_t bytes() const { return 0; }

  // False if the budget or the device has no room for that right now.
  virtual bool try_grow(size_t /*bytes*/) { return true; }

  // Gives the arena back.
  virtual void trim() {}
};

// From Executable::run: the model has come to need more than the batch was admitted with, and the lane cannot grow now.
struct LaneTooSmall : std::exception {};

// A request that is ordered on a caller's stream. Safe from any thread.
class Ticket {
 public:
  virtual ~Ticket() = default;
  virtual bool ready() const = 0;
  // Throws the request's error.
  virtual void wait() const = 0;
};

struct Enqueued {
  std::shared_ptr<Ticket> ticket;              // null where the device has no streams, and the request has run already
  std::vector<std::optional<Tensor>> outputs;  // empty where one is dropped
};

// A loaded model. Safe from any thread; it keeps what it needs of its device alive.
class Executable {
 public:
  virtual ~Executable() = default;

  // Throws whatever is wrong with the request that can be seen without running it. Called on the caller's thread.
  virtual Demand admit(Request& request) const = 0;

  // Lets the caller of a request that has to wait get its inputs ready meanwhile.
  virtual void stage(Request& /*request*/) const {}

  // What a lane needs for the batch.
  virtual size_t lane_bytes(const Batch& /*batch*/) const { return 0; }

  // To be taken before the lane, and kept until the batch has run.
  virtual WeightHold hold_weights(const Batch& /*batch*/, size_t /*lane_bytes*/) const { return {}; }

  // Waits for the results, on a lane of at least lane_bytes. Outputs that a request leaves empty are filled in, in
  // host memory. After a failure the requests are run again, in smaller batches, to find the one at fault.
  virtual void run(Lane& lane, const Batch& batch) const = 0;

  // For each input, whether its first axis counts rows that are independent of each other, as the first axis of every
  // output then does. Empty where a request cannot be split.
  virtual std::vector<bool> inputs_with_rows() const { return {}; }

  // The shapes of the outputs for these inputs.
  virtual std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const = 0;

  // Does now what recurring batches of this many rows would have done for them. `like` has shapes and no data.
  // On a device that does not pad, `rows` is the number of callers, or 0 for any.
  virtual void warm(const Request& /*like*/, int64_t /*rows*/) const {}

  // Orders the request on a caller's stream, dropping the outputs that it leaves empty. No tensor may be pageable. A
  // device without streams returns null and does nothing; the runtime then runs the request on a lane.
  virtual std::shared_ptr<Ticket> enqueue(void* /*stream*/, const Request& /*request*/) const { return nullptr; }

  // As `enqueue`, for all the rounds of a loop. It gives nothing, and has done nothing, where the host must run them.
  virtual std::optional<RoundsRun> enqueue_rounds(void* /*stream*/, const Request& /*request*/,
                                                  const Rounds& /*rounds*/) const {
    return std::nullopt;
  }
};

// Safe from any thread.
class Device {
 public:
  struct Traits {
    int default_lanes = 1;         // how many batches at once keep the device busy
    bool is_serial = false;        // it takes one batch at a time, whatever max_lanes says
    bool prefers_batches = false;  // a few large batches beat many lone requests, so requests wait for company
    bool pads_batches = false;     // it prepares for each size of batch, so sizes are rounded up to keep them few
    bool keeps_budget = false;
    bool runs_plans = false;  // it is the engine's, and not ONNX Runtime's
  };

  // A device whose memory is not Laneway's to manage charges nothing, and is given no limit.
  explicit Device(std::shared_ptr<Budget> budget = std::make_shared<Budget>());
  Device(std::shared_ptr<Budget> budget, std::unique_ptr<WeightMemory> memory);
  virtual ~Device() = default;

  // "cuda:0", "cpu", "ort:DML" or "reference".
  virtual std::string name() const = 0;
  virtual Traits traits() const = 0;
  const std::shared_ptr<Budget>& budget() const { return budget_; }
  WeightStore& weights() const { return *weights_; }

  virtual std::unique_ptr<Lane> create_lane() = 0;

  // Only for a device that runs plans.
  virtual std::shared_ptr<const PlannedExecutable> load_plan(plan::Plan&& plan,
                                                             std::shared_ptr<const Weights>&& weights,
                                                             const std::string& name);

  virtual Tensor allocate(Memory /*memory*/, DType dtype, const Shape& shape) { return Tensor::allocate(dtype, shape); }

  // Where a caller's tensor lies. `role` and `name` are for the error, if it is another device's.
  virtual Memory locate(const Tensor& /*tensor*/, std::string_view /*role*/, std::string_view /*name*/) const {
    return Memory::Host;
  }

  // On a caller's stream, or else on one that is ours while it lives. Destroying it waits only for ours.
  virtual std::unique_ptr<DeviceStream> open_stream(std::optional<void*> callers = std::nullopt);

  // Gives back the idle memory that belongs to no lane.
  virtual void trim() {}

  // Of that, only what released device tensors had.
  virtual void free_idle_tensors() {}

  // Waits for the work on all its streams, also the callers'.
  virtual void synchronise() {}

  // Fills in the figures that only the device knows.
  virtual void add_stats(laneway_stats& /*stats*/) const {}

 private:
  std::shared_ptr<Budget> budget_;
  std::shared_ptr<WeightStore> weights_;
};

// Throws InvalidInput unless `output` has this type and shape.
void check_output(const Tensor& output, const std::string& name, DType dtype, const Shape& shape);

// "running model.onnx on [1, 128], [1, 128]"
std::string describe_run(const std::string& model_name, const Request& request);

bool overlap(const Tensor& first, const Tensor& second);

// `count` entries of the first axis, from `first` on. It shares the tensor's memory.
Tensor rows_of(const Tensor& tensor, int64_t first, int64_t count);

// LANEWAY_CHECK_MEMORY: give each buffer its own allocation, filled with NaN, so that sanitizers see overruns.
bool memory_checking_requested();

}  // namespace lw
