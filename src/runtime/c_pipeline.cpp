#include <laneway/pipeline.h>

#include <algorithm>

#include "model/pipeline/from_wires.h"
#include "runtime/c_boundary.h"

using namespace lw::c_boundary;

struct laneway_wire {
  lw::pipeline::Wire wire;
};

struct laneway_call {
  const std::string& device;
  std::vector<lw::Tensor> inputs;
  const lw::pipeline::Function::Give& give;
  std::string error = "it failed, and gave no message";
};

namespace {

lw::pipeline::Wires read_wires(const laneway_wire* const* wires, size_t count) {
  lw::pipeline::Wires read;
  for (const laneway_wire* wire : read_array(wires, count, "inputs")) read.push_back(not_null(wire, "an input")->wire);
  return read;
}

// Fills in all of `results` or none.
void hand_out_wires(const lw::pipeline::Wires& wires, laneway_wire** results, const char* name) {
  read_array(results, wires.size(), name);
  std::vector<std::unique_ptr<laneway_wire>> handles;
  handles.reserve(wires.size());
  for (const lw::pipeline::Wire& wire : wires) handles.push_back(std::make_unique<laneway_wire>(laneway_wire{wire}));
  for (auto& handle : handles) *results++ = handle.release();
}

lw::pipeline::Function read_function(const laneway_function& function, const std::shared_ptr<void>& context) {
  if (function.run == nullptr) lw::fail(lw::ErrorKind::InvalidArgument, "function->run is null");
  const auto call = [run = function.run, context](const std::string& device, std::vector<lw::Tensor> inputs,
                                                  const lw::pipeline::Function::Give& give) {
    laneway_call state{device, std::move(inputs), give};
    const laneway_status status = run(context.get(), &state);
    if (status == LANEWAY_OK) return;
    const bool is_known = status > LANEWAY_OK && status <= LANEWAY_DEADLINE_EXCEEDED;
    throw lw::Error(is_known ? static_cast<lw::ErrorKind>(status) : lw::ErrorKind::InvalidInput, state.error);
  };
  lw::pipeline::Function read{.call = call, .on_device = function.on_device != 0};
  for (const laneway_dtype dtype : read_array(function.output_types, function.output_count, "function->output_types"))
    read.output_types.push_back(read_dtype(dtype));
  if (read.output_types.empty()) lw::fail(lw::ErrorKind::InvalidArgument, "a function needs an output");
  return read;
}

}  // namespace

laneway_status laneway_wire_input(const char* name, laneway_dtype dtype, const int64_t* shape, size_t rank,
                                  laneway_wire** wire) {
  return guarded([&] {
    const auto sizes = read_array(shape, rank, "shape");
    lw::Shape fixed(sizes.begin(), sizes.end());
    std::ranges::replace(fixed, -1, 1);
    lw::element_count(fixed);  // refuses a negative or an overflowing size
    const lw::TensorInfo type{not_null(name, "name"),
                              read_any_dtype(dtype),
                              true,
                              {sizes.begin(), sizes.end()},
                              std::vector<std::string>(rank)};
    hand_out_wires({lw::pipeline::input_wire(type)}, wire, "wire");
  });
}

laneway_status laneway_wire_image(const char* name, laneway_wire** wire) {
  return guarded([&] { hand_out_wires({lw::pipeline::image_wire(not_null(name, "name"))}, wire, "wire"); });
}

laneway_status laneway_wire_step(const char* step, const laneway_option* options, size_t option_count,
                                 const laneway_wire* const* inputs, size_t input_count, laneway_wire** outputs,
                                 size_t output_count) {
  return guarded([&] {
    std::map<std::string, std::string> given;
    for (const auto& [name, value] : read_options(options, option_count)) {
      if (!given.emplace(name, value).second)
        lw::fail(lw::ErrorKind::InvalidArgument, "option {} is given twice", lw::quote(name));
    }
    lw::pipeline::Step made = lw::pipeline::make_step(not_null(step, "step"), std::move(given));
    const lw::pipeline::Wires wires = lw::pipeline::connect(step, std::move(made), read_wires(inputs, input_count));
    if (wires.size() != output_count)
      lw::fail(lw::ErrorKind::InvalidArgument, "{} has {} outputs, not {}", step, wires.size(), output_count);
    hand_out_wires(wires, outputs, "outputs");
  });
}

laneway_status laneway_wire_model(const laneway_model* model, const laneway_wire* const* inputs, size_t input_count,
                                  laneway_wire** outputs) {
  return guarded([&] {
    const lw::model::Instance& callee = not_null(model, "model")->model.as_callee();
    hand_out_wires(lw::pipeline::connect_model(callee, read_wires(inputs, input_count)), outputs, "outputs");
  });
}

laneway_status laneway_wire_function(const laneway_function* function, const laneway_wire* const* inputs,
                                     size_t input_count, laneway_wire** outputs) {
  return guarded([&] {
    check_struct_size("function", not_null(function, "function")->struct_size, sizeof(laneway_function));
    const std::shared_ptr<void> context(function->context, [release = function->release](void* own) {
      if (release != nullptr) release(own);
    });
    const std::string name = "the function " + lw::quote(not_null(function->name, "function->name"));
    hand_out_wires(lw::pipeline::connect(name, read_function(*function, context), read_wires(inputs, input_count)),
                   outputs, "outputs");
  });
}

void laneway_wire_release(laneway_wire* wire) { delete wire; }

const char* laneway_call_device(const laneway_call* call) { return call != nullptr ? call->device.c_str() : ""; }

laneway_status laneway_call_input(const laneway_call* call, size_t index, laneway_tensor** tensor) {
  return guarded([&] {
    const std::vector<lw::Tensor>& inputs = not_null(call, "call")->inputs;
    if (index >= inputs.size())
      lw::fail(lw::ErrorKind::InvalidArgument, "there is no input {} among {}", index, inputs.size());
    not_null(tensor, "tensor");
    *tensor = new laneway_tensor{inputs[index]};
  });
}

laneway_status laneway_call_set_output(laneway_call* call, size_t index, const laneway_tensor* tensor) {
  const laneway_status status =
      guarded([&] { not_null(call, "call")->give(index, not_null(tensor, "tensor")->with_address()); });
  if (status != LANEWAY_OK) laneway_call_set_error(call, last_error());
  return status;
}

void laneway_call_set_error(laneway_call* call, const char* message) {
  if (call != nullptr && message != nullptr) guarded([&] { call->error = message; });
}

laneway_status laneway_pipeline_create(const laneway_runtime* runtime, const laneway_named_wire* outputs,
                                       size_t output_count, laneway_model** pipeline) {
  return guarded([&] {
    not_null(pipeline, "pipeline");
    std::vector<lw::pipeline::NamedWire> wires;
    for (const auto& [name, wire] : read_array(outputs, output_count, "outputs"))
      wires.push_back({not_null(name, "an output's name"), not_null(wire, "an output's wire")->wire});
    *pipeline = new laneway_model(nullptr, not_null(runtime, "runtime")->runtime->join(std::move(wires)));
  });
}
