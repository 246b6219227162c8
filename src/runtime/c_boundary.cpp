#include "runtime/c_boundary.h"

#include <cmath>
#include <cstring>
#include <new>
#include <string>

#include "base/os.h"

laneway_model::laneway_model(const laneway_runtime& owner, const lw::onnx::Model& file, const lw::ModelOptions& options)
    : shared_runtime(owner.is_shared ? owner.runtime : nullptr),
      file_metadata(lw::onnx::read_metadata(file)),
      model(owner.runtime->load(file, options)) {
  describe_all();
}

laneway_model::laneway_model(std::shared_ptr<const lw::RuntimeGroup> shared_runtime, lw::ModelGroup loaded)
    : shared_runtime(std::move(shared_runtime)), model(std::move(loaded)) {
  describe_all();
}

void laneway_model::describe_all() {
  for (const auto& [name, value] : file_metadata.properties) properties.push_back({name.c_str(), value.c_str()});
  metadata = {.producer_name = file_metadata.producer_name.c_str(),
              .producer_version = file_metadata.producer_version.c_str(),
              .domain = file_metadata.domain.c_str(),
              .description = file_metadata.description.c_str(),
              .graph_name = file_metadata.graph_name.c_str(),
              .graph_description = file_metadata.graph_description.c_str(),
              .has_version = file_metadata.version ? 1 : 0,
              .version = file_metadata.version.value_or(0),
              .properties = properties.data(),
              .property_count = properties.size()};

  for (const lw::TensorInfo& info : model.signature().inputs) inputs.push_back(describe(info));
  for (const lw::TensorInfo& info : model.signature().outputs) outputs.push_back(describe(info));
}

laneway_tensor_info laneway_model::describe(const lw::TensorInfo& info) {  // NOLINT(misc-no-recursion)
  const laneway_tensor_info* element = info.element ? &elements.emplace_back(describe(*info.element)) : nullptr;
  std::vector<const char*>& names = dim_names.emplace_back();
  for (const std::string& name : info.dim_names) names.push_back(name.c_str());
  return {.name = info.name.c_str(),
          .dtype = static_cast<laneway_dtype>(info.dtype),
          .rank = info.has_shape ? static_cast<int32_t>(info.shape.size()) : -1,
          .shape = info.shape.data(),
          .dim_names = names.data(),
          .element = element,
          .key_dtype = static_cast<laneway_dtype>(info.key_dtype)};
}

namespace lw::c_boundary {
namespace {

thread_local const char* latest_text = "";

laneway_status record(ErrorKind kind, const char* message, const char* detail = "") noexcept {
  try {
    latest_text = text_of_this_thread().assign(message).append(detail).c_str();
  } catch (const std::bad_alloc&) {
    latest_text = "out of host memory";
  }
  return static_cast<laneway_status>(kind);
}

std::vector<NamedTensor> read_tensors(std::span<const laneway_named_tensor> given, std::string_view role,
                                      bool needs_addresses) {
  std::vector<NamedTensor> tensors;
  tensors.reserve(given.size());
  for (const auto& [name, handle] : given) {
    if (name == nullptr) fail(ErrorKind::InvalidArgument, "the name of {} {} is null", role, tensors.size());
    if (handle == nullptr) fail(ErrorKind::InvalidArgument, "the tensor of {} {} is null", role, quote(name));
    tensors.push_back({name, needs_addresses ? &handle->with_address() : &handle->tensor});
  }
  return tensors;
}

}  // namespace

laneway_status record_current_exception() noexcept {
  constexpr const char* kBug = "internal error, please report it: ";
  try {
    throw;
  } catch (const Error& error) {
    return record(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    return record(ErrorKind::OutOfMemory, "out of host memory");
  } catch (const std::exception& error) {
    return record(ErrorKind::Internal, kBug, error.what());
  } catch (...) {
    return record(ErrorKind::Internal, kBug, "an exception of unknown type");
  }
}

const char* last_error() noexcept { return latest_text; }

DType read_any_dtype(laneway_dtype dtype) {
  if (const auto known = any_dtype_from_code(dtype)) return *known;
  fail(ErrorKind::InvalidArgument, "{} is not a laneway_dtype", static_cast<int>(dtype));
}

DType read_dtype(laneway_dtype dtype) {
  const DType type = read_any_dtype(dtype);
  if (is_flat(type)) return type;
  fail(ErrorKind::InvalidArgument, "a tensor of type {} is made by laneway_tensor_create_{}", name_of(type),
       type == DType::String ? "strings" : "container");
}

Memory read_memory(laneway_memory memory) {
  if (memory != LANEWAY_MEMORY_HOST && memory != LANEWAY_MEMORY_PINNED && memory != LANEWAY_MEMORY_DEVICE) {
    fail(ErrorKind::InvalidArgument, "{} is not a laneway_memory", static_cast<int>(memory));
  }
  return static_cast<Memory>(memory);
}

Shape read_shape(const int64_t* shape, size_t rank) {
  const auto sizes = read_array(shape, rank, "shape");
  element_count(sizes);  // refuses a negative or an overflowing size
  return {sizes.begin(), sizes.end()};
}

std::vector<Option> read_options(const laneway_option* options, size_t count) {
  std::vector<Option> read;
  for (const auto& [name, value] : read_array(options, count, "options")) {
    read.push_back({not_null(name, "an option's name"), not_null(value, "an option's value")});
  }
  return read;
}

std::vector<NamedShape> read_shapes(const laneway_named_shape* shapes, size_t count) {
  std::vector<NamedShape> read;
  for (const auto& [name, shape, rank] : read_array(shapes, count, "inputs"))
    read.push_back({not_null(name, "an input's name"), read_shape(shape, rank)});
  return read;
}

void check_struct_size(const char* name, size_t given, size_t expected) {
  if (given == expected) return;
  fail(ErrorKind::InvalidArgument,
       "{0}->struct_size: expected {1}, got {2}; set it to sizeof(laneway_{0}), and use a library no older than the "
       "header",
       name, expected, given);
}

NamedRequest read_request(const laneway_request* given, bool needs_addresses) {
  // Older headers end it earlier.
  const size_t size = not_null(given, "request")->struct_size;
  if (size != offsetof(laneway_request, output_memory) && size != offsetof(laneway_request, place_output))
    check_struct_size("request", size, sizeof(laneway_request));
  laneway_request whole{};
  const auto* request = static_cast<const laneway_request*>(std::memcpy(&whole, given, size));
  if (std::isnan(request->timeout_seconds)) fail(ErrorKind::InvalidArgument, "the timeout is not a number");
  Patience patience;
  if (request->timeout_seconds != 0)
    patience.timeout = to_duration(std::chrono::duration<double>(request->timeout_seconds));
  if (request->should_cancel != nullptr) {
    patience.should_cancel = [ask = request->should_cancel, context = request->cancel_context] {
      return ask(context) != 0;
    };
  }
  decltype(NamedRequest::place_output) place_output;
  if (request->place_output != nullptr) {
    place_output = [ask = request->place_output, context = request->place_context](size_t output, const Shape& shape) {
      return ask(context, output, shape.data(), shape.size());
    };
  }
  return {
      read_tensors(read_array(request->inputs, request->input_count, "request->inputs"), "input", needs_addresses),
      read_tensors(read_array(request->outputs, request->output_count, "request->outputs"), "output", needs_addresses),
      std::move(patience),
      read_memory(request->output_memory),
      request->reallocate_outputs != 0,
      std::move(place_output)};
}

Results::Results(size_t count) : handles_(count) {
  for (std::unique_ptr<laneway_tensor>& handle : handles_) handle = std::make_unique<laneway_tensor>();
}

void Results::hand_out(std::vector<std::optional<Tensor>> tensors, laneway_tensor** results) && noexcept {
  for (size_t i = 0; results != nullptr && i < tensors.size(); ++i) {
    std::optional<Tensor>& tensor = tensors[i];
    results[i] = tensor ? handles_[i].release() : nullptr;
    if (tensor) results[i]->tensor = *std::move(tensor);
  }
}

}  // namespace lw::c_boundary
