#include "pipeline/walk.h"

#include <algorithm>

#include "scheduler/ladder.h"

namespace lw::pipeline {
namespace {

// Smaller tensors share one copy to and from the host with their neighbours, which costs less than a copy each.
constexpr size_t kLeastBytesOnDevice = size_t{16} << 10U;

// In this order, the memory is free by the time that the allowance hears of it.
struct Kept {
  Allowance::Hold hold;
  std::shared_ptr<const void> memory;
};

// What a slot holds. It is in one place or both.
struct Content {
  std::shared_ptr<const Kept> kept;  // owns the device's copy, where that is the walk's own
  std::optional<Tensor> on_device;
  std::optional<Tensor> on_host;

  const Tensor& any() const {
    if (on_device) return *on_device;
    if (on_host) return *on_host;
    fail(ErrorKind::Internal, "a pipeline's slot is read before it is written");
  }
};

class Walk {
 public:
  Walk(const Program& program, Allowance::Visit& visit, Request& request, bool caller_waits)
      : program_(program),
        device_(*program.device),
        visit_(visit),
        request_(request),
        caller_waits_(caller_waits),
        contents_(program.slots.size()) {}

  void run() && {
    for (size_t i = 0; i < request_.inputs.size(); ++i) take_input(i);
    for (size_t i = 0; i < program_.stages.size(); ++i) {
      run_stage(program_.stages[i]);
      for (size_t number = 0; number < contents_.size(); ++number) {
        const Slot& slot = program_.slots[number];
        if (slot.last_stage == i && !slot.output && !slot.is_count) contents_[number] = {};
      }
    }
    for (size_t i = 0; i < program_.outputs.size(); ++i) deliver(i);
  }

 private:
  Content content_of(const Tensor& callers, std::string_view role, const std::string& name) const {
    const bool is_on_host = !is_plain(callers.dtype) || device_.locate(callers, role, name) != Memory::Device;
    return is_on_host ? Content{.on_host = callers} : Content{.on_device = callers};
  }

  void take_input(size_t number) {
    const Tensor& input = request_.inputs[number];
    Content& content = contents_[number] = content_of(input, "input", program_.signature.inputs[number].name);
    // A lone reader takes it up on its own lane.
    if (content.on_device || program_.slots[number].device_readers < 2 || !try_to_keep(content, input)) return;
    device_.upload(content.any(), input);
  }

  // Gives `content` device memory for a tensor like this one, if that is worth it and there is room.
  bool try_to_keep(Content& content, const Tensor& like) {
    if (!device_.traits().runs_plans || !is_plain(like.dtype) || like.bytes() < kLeastBytesOnDevice) return false;
    Allowance::Hold hold = visit_.try_hold(charged_for_tensor(like.bytes()));
    if (!hold) return false;
    try {
      content.on_device = device_.allocate(Memory::Device, like.dtype, like.shape);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::OutOfMemory) throw;
      return false;
    }
    content.kept = std::make_shared<Kept>(Kept{std::move(hold), std::move(content.on_device->owner)});
    return true;
  }

  Tensor copy_of(const Content& content, Memory memory) const {
    Tensor copy = device_.allocate(memory, content.any().dtype, content.any().shape);
    write(memory == Memory::Host ? Content{.on_host = copy} : Content{.on_device = copy}, content);
    return copy;
  }

  const Tensor& on_host(Content& content) const {
    if (!content.on_host) content.on_host = copy_of(content, Memory::Host);
    return *content.on_host;
  }

  // The rows of a list that are objects, and with `on_ladder` some spare ones, so that few sizes need graphs.
  Tensor trimmed(size_t number, const Tensor& tensor, bool on_ladder = false) {
    const std::optional<size_t> count = program_.slots[number].count;
    if (!count) return tensor;
    const int64_t objects = *static_cast<const int64_t*>(on_host(contents_[*count]).data);
    return rows_of(tensor, 0, on_ladder ? rows_on_ladder(*count, objects) : objects);
  }

  int64_t rows_on_ladder(size_t count, int64_t objects) const {
    int64_t rows = objects > 0 && device_.traits().pads_batches ? rung_at_or_above(objects) : objects;
    for (size_t number = 0; number < contents_.size(); ++number) {
      const Content& content = contents_[number];
      if (program_.slots[number].count == count && (content.on_device || content.on_host))
        rows = std::min(rows, content.any().shape[0]);
    }
    return rows;
  }

  void run_stage(const Stage& stage) {
    if (const auto* function = std::get_if<Function>(&stage.work)) return call(stage, *function);
    const auto attempt = [&] { call(stage, std::get<Callee>(stage.work)); };
    try {
      return attempt();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::OutOfMemory) throw;
    }
    for (Content& content : contents_) {
      if (content.kept) content = {.on_host = on_host(content)};
    }
    visit_.with_all_the_room(attempt);
  }

  Content place_for(const Slot& slot, const Tensor& like) {
    const std::optional<Tensor> none;
    const std::optional<Tensor>& given = slot.output && slot.port.list == 0 ? request_.outputs[*slot.output] : none;
    if (given && slot.output) {
      const std::string& name = program_.signature.outputs[*slot.output].name;
      check_output(*given, name, like.dtype, like.shape);
      return content_of(*given, "output", name);
    }
    Content content;
    if (slot.device_readers == 0 || !try_to_keep(content, like))
      content.on_host = Tensor::allocate(like.dtype, like.shape);
    return content;
  }

  void call(const Stage& stage, const Callee& callee) {
    // A model reads only the objects, but the steps after it find the spare rows that those before it had.
    std::vector<Tensor> spacious;
    Request request{.outputs = std::vector<std::optional<Tensor>>(stage.outputs.size())};
    const bool has_spare_rows = stage.is_steps || (callee.takes_lists && callee.is_planned());
    for (const size_t number : stage.inputs) {
      spacious.push_back(trimmed(number, contents_[number].any(), has_spare_rows));
      request.inputs.push_back(stage.is_steps ? spacious.back() : trimmed(number, spacious.back()));
    }
    const int64_t objects = callee.takes_lists ? request.inputs[0].shape[0] : 0;
    if (!callee.is_planned() && !(callee.takes_lists && (objects == 0 || callee.takes_one_row())))
      return call_unplanned(stage, callee, std::move(request));

    const std::vector<Shape> shapes = callee.output_shapes(spacious);
    std::vector<Content> results;
    bool has_work = false;
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Slot& slot = program_.slots[stage.outputs[i]];
      Tensor output = results.emplace_back(place_for(slot, {slot.port.type.dtype, shapes[i]})).any();
      if (callee.takes_lists) output = rows_of(output, 0, objects);
      has_work = has_work || output.count() > 0;
      request.outputs[i] = std::move(output);
    }
    if (has_work) callee.run(request, caller_waits_);
    for (size_t i = 0; i < shapes.size(); ++i) contents_[stage.outputs[i]] = std::move(results[i]);
  }

  // Only running it shows its outputs' shapes, so they come to the host.
  void call_unplanned(const Stage& stage, const Callee& callee, Request request) {
    callee.check(request.inputs);
    callee.run(request, caller_waits_);
    for (size_t i = 0; i < stage.outputs.size(); ++i) {
      Content& content = contents_[stage.outputs[i]] = {.on_host = std::move(request.outputs[i])};
      const Shape& shape = content.any().shape;
      if (!callee.takes_lists || (!shape.empty() && shape[0] == request.inputs[0].shape[0])) continue;
      fail(ErrorKind::InvalidInput, "{}: output {}: expected a row for each of {} objects, got {}", stage.name,
           quote(callee.signature().outputs[i].name), request.inputs[0].shape[0], format_shape(shape));
    }
  }

  // The function may keep what it is given, so it gets nothing that is borrowed.
  Tensor argument(size_t number, Memory memory) {
    Content& content = contents_[number];
    if (memory == Memory::Host) {
      const Tensor& tensor = on_host(content);
      return trimmed(number, tensor.owner ? tensor : copy_of({.on_host = tensor}, memory));
    }
    Tensor tensor = content.kept ? content.any() : copy_of(content, memory);
    if (content.kept) tensor.owner = content.kept->memory;
    return trimmed(number, tensor);
  }

  void call(const Stage& stage, const Function& function) {
    std::vector<Tensor> inputs;
    inputs.reserve(stage.inputs.size());
    for (const size_t number : stage.inputs)
      inputs.push_back(argument(number, function.on_device ? Memory::Device : Memory::Host));
    std::vector<bool> is_given(stage.outputs.size());
    const auto give = [&](size_t position, const Tensor& tensor) {
      if (position >= stage.outputs.size())
        fail(ErrorKind::InvalidInput, "expected {} outputs, got output {}", stage.outputs.size(), position);
      const Slot& slot = program_.slots[stage.outputs[position]];
      if (tensor.dtype != slot.port.type.dtype || (tensor.data == nullptr && tensor.count() > 0)) {
        fail(ErrorKind::InvalidInput, "output {}: expected {}, got {}", position, name_of(slot.port.type.dtype),
             tensor.dtype == slot.port.type.dtype ? "a null pointer" : format_type(tensor));
      }
      const Content& content = contents_[stage.outputs[position]] = place_for(slot, tensor);
      write(content, content_of(tensor, "output", slot.port.type.name));
      is_given[position] = true;
    };
    try {
      visit_.while_outside([&] { function.call(device_.name(), std::move(inputs), give); });
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", stage.name, error.what());
    }
    if (const auto missing = std::ranges::find(is_given, false); missing != is_given.end())
      fail(ErrorKind::InvalidInput, "{} did not give output {}", stage.name, missing - is_given.begin());
  }

  void write(const Content& to, const Content& from) const {
    const size_t bytes = from.any().bytes();
    if (bytes == 0 || to.any().data == from.any().data) return;
    if (from.on_device) return device_.copy(to.any().data, from.any().data, bytes);
    if (to.on_device) return device_.upload(to.any(), from.any());
    std::memcpy(to.any().data, from.any().data, bytes);
  }

  void deliver(size_t position) {
    const size_t number = program_.outputs[position];
    Content& content = contents_[number];
    std::optional<Tensor>& output = request_.outputs[position];
    if (!output) {
      output = trimmed(number, on_host(content));
      return;
    }
    const Content result = content.on_device ? Content{.on_device = trimmed(number, content.any())}
                                             : Content{.on_host = trimmed(number, content.any())};
    const std::string& name = program_.signature.outputs[position].name;
    Shape shape = result.any().shape;
    if (program_.slots[number].count && !output->shape.empty()) shape[0] = std::max(shape[0], output->shape[0]);
    check_output(*output, name, result.any().dtype, shape);
    write(content_of(*output, "output", name), result);
  }

  const Program& program_;
  Device& device_;
  Allowance::Visit& visit_;
  Request& request_;
  const bool caller_waits_;
  std::vector<Content> contents_;
};

}  // namespace

void walk(const Program& program, Allowance::Visit& visit, Request& request, bool caller_waits) {
  Walk(program, visit, request, caller_waits).run();
}

}  // namespace lw::pipeline
