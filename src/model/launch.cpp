#include "model/launch.h"

#include <algorithm>

#include "device/profile.h"

namespace lw::model {
namespace {

// In a queue, smaller tensors share one copy to and from the host with their neighbours and with the rest of their
// batch, which costs less than a copy each.
constexpr size_t kLeastBytesOnDevice = size_t{16} << 10U;

// On a stream, only what may turn out to decide a shape or a branch goes to the host unasked.
bool may_be_read_by_host(const Tensor& like) { return like.count() <= (is_float(like.dtype) ? 8 : 128); }

// A request that is alone has no batch to gain by waiting between its stages.
bool suits_stream(const Walker& walker, const Launch& launch) {
  const Workspace& workspace = walker.workspace();
  const LoadedStage& stage = launch.stage;
  if (stage.engine.device != walker.model().engine.device && !walker.model().engine.device->traits().runs_plans)
    return false;
  if (workspace.is_on_callers_stream()) return true;
  if (!workspace.is_alone() || stage.traits.may_overflow || Profiler::is_on()) return false;
  if ((launch.ends_in_wait && !workspace.is_busy()) || stage.queue(launch.options)->running_batches > 0) return false;
  if (stage.engine.scheduler->lanes()->room() == SIZE_MAX) return true;
  std::vector<Tensor> likes;
  likes.reserve(launch.inputs.size());
  for (const Stored& input : launch.inputs) likes.push_back(input->tensor);
  // Only a queue can run a request in parts.
  return !launch.may_split && has_room_on_stream(stage, std::move(likes));
}

void enqueue(Walker& walker, const Launch& launch, std::vector<Request>& parts, std::span<const Stored> outputs) {
  Workspace& workspace = walker.workspace();
  for (Request& part : parts) {
    part.deterministic = launch.options.deterministic;
    std::shared_ptr<Ticket> ticket = launch.stage.executable().enqueue(workspace.stream().handle(), part);
    if (!ticket) {
      // A device without streams runs it at once.
      const trace::Span span(trace::Kind::Enqueue, [&] {
        return trace::Subject{launch.stage.engine.device->name(), launch.stage.model->name};
      });
      walker.queue_for(launch.stage, launch.options, std::move(part));
    } else if (!workspace.is_on_callers_stream()) {
      launch.stage.engine.scheduler->count_lone_batch(launch.is_counted);
    }
    workspace.add_work(std::move(ticket), outputs);
  }
}

void queue(const Walker& walker, const Launch& launch, std::vector<Request>& parts, std::vector<Stored>& outputs) {
  if (parts.empty()) return;
  std::vector<std::unique_ptr<Future>> futures;
  for (size_t i = parts.size(); i-- > 1;)
    futures.push_back(launch.stage.engine.scheduler->submit(launch.stage.queue(launch.options), std::move(parts[i])));
  Request first = walker.queue_for(launch.stage, launch.options, std::move(parts[0]));
  for (const std::unique_ptr<Future>& future : futures) future->get();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) outputs[i] = stored(std::move(first.outputs[i]).value_or(Tensor()), true);
  }
}

// Nothing where the stream turns out to have no room for its tensors.
std::optional<std::vector<Stored>> attempt(Walker& walker, const Launch& launch, bool on_stream) {
  Workspace& workspace = walker.workspace();
  for (const Stored& input : launch.inputs) {
    const bool is_read_again = input.use_count() > 2;  // beside the task's and the launch's
    if (is_read_again && input->tensor.bytes() >= kLeastBytesOnDevice) workspace.keep_on_device(input);
  }
  if (!on_stream) workspace.wait();
  std::vector<Stored> outputs;
  Request whole{.is_counted = launch.is_counted};
  for (const Launch::Output& output : launch.outputs) {
    const Tensor like{launch.stage.model->signature.outputs[outputs.size()].dtype, output.shape};
    Stored& placed = outputs.emplace_back(place(workspace, like, output, on_stream));
    if (!placed && launch.may_split) placed = workspace.allocate(Memory::Host, like.dtype, like.shape);
    if (on_stream && placed->tensor.memory == Memory::Host && like.count() > 0) {
      if (!workspace.is_on_callers_stream()) return std::nullopt;
      placed = workspace.allocate_exactly(Memory::Device, like.dtype, like.shape);
    }
    whole.outputs.push_back(placed ? std::optional(placed->tensor) : std::nullopt);
  }
  for (const Stored& input : launch.inputs)
    whole.inputs.push_back(on_stream ? workspace.for_stream(*input) : input->tensor);
  std::vector<Request> parts = launch.split(std::move(whole));
  if (on_stream) {
    enqueue(walker, launch, parts, outputs);
  } else {
    queue(walker, launch, parts, outputs);
  }
  return outputs;
}

}  // namespace

bool has_room_on_stream(const LoadedStage& stage, std::vector<Tensor> inputs) {
  const size_t room = stage.engine.scheduler->lanes()->room();
  Request like{std::move(inputs)};
  return room == SIZE_MAX || in_whole_pages(stage.executable().admit(like).lane_bytes) <= room / 4;
}

Stored place(Workspace& workspace, const Tensor& like, const Launch::Output& output, bool on_stream) {
  bool is_for_host = output.is_for_host || (on_stream ? may_be_read_by_host(like) : like.bytes() < kLeastBytesOnDevice);
  if (const Target* target = output.target) {
    const std::optional<Tensor>& given = target->given;
    if (given && given->dtype == like.dtype && given->shape == like.shape &&
        !(on_stream && given->memory == Memory::Host))
      return stored(*given);
    const Memory memory = given ? given->memory : target->memory;
    if (memory == Memory::Device && !given) return workspace.allocate_exactly(memory, like.dtype, like.shape);
    is_for_host = memory != Memory::Device;
  }
  if (is_for_host && !on_stream) return nullptr;
  return workspace.allocate(is_for_host ? Memory::Pinned : Memory::Device, like.dtype, like.shape);
}

std::vector<Stored> launch(Walker& walker, const Launch& launch) {
  std::optional<std::vector<Stored>> outputs;
  try {
    if (suits_stream(walker, launch)) outputs = attempt(walker, launch, true);
    if (!outputs) outputs = attempt(walker, launch, false);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::OutOfMemory || walker.workspace().is_on_callers_stream()) throw;
  }
  if (!outputs) walker.workspace().with_all_the_room([&] { outputs = attempt(walker, launch, false); });
  return std::move(outputs).value_or(std::vector<Stored>());
}

}  // namespace lw::model
