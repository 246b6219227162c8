#include "pipeline/padded.h"

#include <algorithm>

#include "base/values.h"
#include "device/overlap.h"
#include "plan/binding.h"
#include "scheduler/ladder.h"

namespace lw::pipeline {
namespace {

class JointTicket final : public Ticket {
 public:
  bool ready() const override { return tickets.empty() || tickets.back()->ready(); }

  void wait() const override {
    // Also after an error, the caller takes the request to have ended.
    std::exception_ptr first_error;
    for (const std::shared_ptr<Ticket>& ticket : tickets) {
      try {
        ticket->wait();
      } catch (const Error&) {
        if (!first_error) first_error = std::current_exception();
      }
    }
    if (first_error) std::rethrow_exception(first_error);
  }

  std::vector<std::shared_ptr<Ticket>> tickets;  // in the stream's order
};

// A tensor for each slot.
using Tensors = std::vector<Tensor>;

Request request_of(const Stage& stage, const Tensors& tensors) {
  Request request;
  for (const size_t number : stage.inputs) request.inputs.push_back(tensors[number]);
  for (const size_t number : stage.outputs) request.outputs.emplace_back(tensors[number]);
  return request;
}

void find_shapes(const Program& program, const Stage& stage, Tensors& tensors) {
  const std::vector<Shape> shapes = std::get<Callee>(stage.work).output_shapes(request_of(stage, tensors).inputs);
  for (size_t i = 0; i < shapes.size(); ++i)
    tensors[stage.outputs[i]] = {program.slots[stage.outputs[i]].port.type.dtype, shapes[i]};
}

// Only the inputs have data.
Tensors lay_out(const Program& program, Tensors tensors) {
  for (const Stage& stage : program.stages) {
    const auto* callee = std::get_if<Callee>(&stage.work);
    if (callee != nullptr && find_not_plain(callee->signature()) == nullptr) continue;
    fail(ErrorKind::Unsupported,
         "the host must wait for {}, so the pipeline cannot go on a stream or have its outputs allocated beforehand; "
         "call run or submit",
         stage.name);
  }
  tensors.resize(program.slots.size());
  for (const Stage& stage : program.stages) find_shapes(program, stage, tensors);
  return tensors;
}

void warm_stage(const Program& program, const Stage& stage, const Tensors& tensors, size_t callers) {
  const auto& callee = std::get<Callee>(stage.work);
  Request like{request_of(stage, tensors).inputs, std::vector<std::optional<Tensor>>(stage.outputs.size())};
  callee.check(like.inputs);
  if (callee.takes_lists) {
    const auto most = static_cast<size_t>(rung_at_or_above(std::max<int64_t>(like.inputs[0].shape[0], 1)));
    for (Tensor& input : like.inputs) input.shape[0] = 1;
    return callee.scheduler->warm(*callee.queue, like, callers * most);
  }
  for (int64_t rows = 1;; rows = rung_at_or_above(rows + 1)) {
    bool has_longer = false;
    for (size_t i = 0; stage.is_steps && i < like.inputs.size(); ++i) {
      if (!program.slots[stage.inputs[i]].count) continue;
      const int64_t most = tensors[stage.inputs[i]].shape[0];
      like.inputs[i].shape[0] = std::min(rows, most);
      has_longer = has_longer || rows < most;
    }
    callee.scheduler->warm(*callee.queue, like, callers);
    if (!has_longer) return;
  }
}

}  // namespace

std::vector<Shape> padded_output_shapes(const Program& program, const std::vector<Tensor>& inputs) {
  const Tensors tensors = lay_out(program, inputs);
  std::vector<Shape> shapes;
  shapes.reserve(program.outputs.size());
  for (const size_t number : program.outputs) shapes.push_back(tensors[number].shape);
  return shapes;
}

std::shared_ptr<Ticket> enqueue_padded(const Program& program, void* stream, const Request& request) {
  Device& device = *program.device;
  for (const Stage& stage : program.stages) {
    const auto* callee = std::get_if<Callee>(&stage.work);
    if (callee == nullptr || callee->is_planned() || !device.traits().runs_plans) continue;
    fail(ErrorKind::Unsupported, "enqueue cannot wait for the host between the segments of {}; call run or submit",
         stage.name);
  }
  Tensors tensors = lay_out(program, request.inputs);
  std::map<size_t, size_t> offsets;  // of the slots that lie in scratch
  size_t bytes = 0;
  for (size_t number = 0; number < tensors.size(); ++number) {
    const Slot& slot = program.slots[number];
    Tensor& tensor = tensors[number];
    const std::optional<Tensor> given = slot.output ? request.outputs[*slot.output] : std::nullopt;
    if (given && slot.output) {
      check_output(*given, program.signature.outputs[*slot.output].name, tensor.dtype, tensor.shape);
      tensor = *given;
    } else if (number >= request.inputs.size() || is_overwritten(tensor, request) ||
               (slot.device_readers > 1 && tensor.memory != Memory::Device)) {
      offsets[number] = std::exchange(bytes, bytes + plan::aligned_size(tensor.bytes()));
    }
  }

  const auto ticket = std::make_shared<JointTicket>();
  const auto describe = [&] { return describe_run(program.name, request); };
  device.with_scratch(stream, bytes, describe, [&](std::byte* scratch) {
    for (const auto& [number, offset] : offsets) {
      tensors[number].data = scratch + offset;
      tensors[number].memory = Memory::Device;
      if (number < request.inputs.size())
        device.enqueue_upload(stream, tensors[number], request.inputs[number], program.signature.inputs[number].name);
    }
    for (const Stage& stage : program.stages) {
      const auto& callee = std::get<Callee>(stage.work);
      const Request whole = request_of(stage, tensors);
      if (callee.takes_lists && whole.inputs[0].shape[0] == 0) continue;
      for (Request& part : callee.parts_of(whole)) {
        part.deterministic = callee.queue->options.deterministic;
        if (std::shared_ptr<Ticket> own = callee.executable().enqueue(stream, part)) {
          ticket->tickets.push_back(std::move(own));
        } else {
          callee.scheduler->run(callee.queue, std::move(part));
        }
      }
    }
  });
  return ticket;
}

void warm_stages(const Program& program, const std::vector<Tensor>& inputs, size_t callers) {
  Tensors tensors = inputs;
  tensors.resize(program.slots.size());
  for (const Stage& stage : program.stages) {
    const auto* callee = std::get_if<Callee>(&stage.work);
    if (callee == nullptr) return;
    warm_stage(program, stage, tensors, callers);
    if (!callee->is_planned()) return;
    find_shapes(program, stage, tensors);
  }
}

}  // namespace lw::pipeline
