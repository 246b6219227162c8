// What a device must offer.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/precision.h"
#include "base/tensor.h"
#include "onnx/model.h"

namespace lw {

enum class Memory : uint8_t {
  Host = LANEWAY_MEMORY_HOST,
  Pinned = LANEWAY_MEMORY_PINNED,
  Device = LANEWAY_MEMORY_DEVICE,
};

// Tensors in the order of the model's signature. Input types, ranks and fixed sizes agree with it already.
struct Request {
  std::vector<Tensor> inputs;
  std::vector<std::optional<Tensor>> outputs;  // where to write; the device checks their types and shapes
  bool caller_waits = true;  // false for `submit`, whose caller may synchronise the device meanwhile: do not capture
};

// All that a run changes. A lane serves any model of its device, one run at a time.
class Lane {
 public:
  virtual ~Lane() = default;
};

// A request that is ordered on a caller's stream. Safe from any thread.
class Ticket {
 public:
  virtual ~Ticket() = default;
  virtual bool ready() const = 0;
  // Throws the request's error.
  virtual void wait() const = 0;
};

// A loaded model. Safe from any thread; it keeps what it needs of its device alive.
class Executable {
 public:
  virtual ~Executable() = default;

  // Waits for the result. Outputs that the request leaves empty are filled in, in host memory.
  virtual void run(Lane& lane, Request& request) const = 0;

  // The shapes of the outputs for these inputs.
  virtual std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const = 0;

  // Does now what recurring runs of these input shapes would do in the background.
  virtual void warm(const std::vector<Tensor>& /*inputs*/) const {}

  // Does the work, left over from requests whose caller did not wait, that is safe only while a caller is blocked.
  virtual void catch_up() const {}

  // Orders the request on a caller's stream, dropping the outputs that it leaves empty. A device without streams
  // returns null and does nothing; the runtime then runs the request on a lane.
  virtual std::shared_ptr<Ticket> enqueue(void* /*stream*/, const Request& /*request*/) const { return nullptr; }
};

// Safe from any thread.
class Device {
 public:
  virtual ~Device() = default;

  // "cuda:0", "cpu" or "reference".
  virtual std::string name() const = 0;

  // How many runs at once keep the device busy.
  virtual int default_lanes() const = 0;
  virtual std::unique_ptr<Lane> create_lane() = 0;

  virtual std::shared_ptr<const Executable> load(const onnx::Model& model, Precision precision) = 0;

  virtual Tensor allocate(Memory /*memory*/, DType dtype, const Shape& shape) { return Tensor::allocate(dtype, shape); }
};

// Allocates `output` in host memory if it is empty; otherwise checks that it has this type and shape.
const Tensor& prepare_output(std::optional<Tensor>& output, const std::string& name, DType dtype, const Shape& shape);

// Throws InvalidInput unless `output` has this type and shape.
void check_output(const Tensor& output, const std::string& name, DType dtype, const Shape& shape);

// LANEWAY_CHECK_MEMORY: give each buffer its own allocation, filled with NaN, so that sanitizers see overruns.
bool memory_checking_requested();

}  // namespace lw
