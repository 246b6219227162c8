// A pipeline as it runs: stages that read and write numbered slots.
#pragma once

#include "pipeline/wire.h"

namespace lw::pipeline {

struct Slot {
  Port port;
  bool is_image = false;
  std::optional<size_t> count;  // for a list with spare rows, the slot that says how many are objects
  bool is_count = false;
  std::optional<size_t> output;  // its position among the pipeline's
  int device_readers = 0;        // the stages that would rather find it on the device
  size_t last_stage = 0;         // that reads or writes it
};

struct Stage {
  std::string name;
  std::variant<Callee, Function> work;
  bool is_steps = false;  // adjacent steps, as one plan
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
};

// It never changes.
struct Program {
  // `scheduler` is the device's own. Throws InvalidArgument.
  Program(const std::vector<NamedWire>& wires, std::shared_ptr<Device> device, std::shared_ptr<Scheduler> scheduler);

  // The inputs as the stages take them: a grey image gets its axis of channels. Throws InvalidInput.
  std::vector<Tensor> checked(std::vector<Tensor> inputs) const;

  std::string name;
  Signature signature;
  std::shared_ptr<Device> device;
  QueueOptions options;
  std::vector<Slot> slots;  // the inputs are first
  std::vector<size_t> outputs;
  std::vector<Stage> stages;
};

}  // namespace lw::pipeline
