#include <laneway/laneway.h>

#include <filesystem>
#include <string>
#include <utility>

#include "base/paths.h"
#include "base/values.h"
#include "cuda/ipc_memory.h"
#include "cuda/whereabouts.h"
#include "onnx/node_support.h"
#include "runtime/c_boundary.h"
#include "runtime/shared_runtime.h"

using namespace lw::c_boundary;

namespace {

void hand_out(std::vector<std::optional<lw::Tensor>> tensors, laneway_tensor** results) {
  if (results == nullptr) return;
  Results handles(tensors.size());
  std::move(handles).hand_out(std::move(tensors), results);
}

lw::onnx::Model read_model(const void* bytes, size_t size, const lw::ModelOptions& options) {
  return lw::onnx::read_bytes(read_array(static_cast<const std::byte*>(bytes), size, "bytes"),
                              lw::path_of(options.external_data_folder));
}

const lw::ModelGroup& model_of(const laneway_model* model) { return not_null(model, "model")->model; }

}  // namespace

const char* laneway_version() { return LANEWAY_VERSION; }
const char* laneway_last_error() { return last_error(); }

int laneway_gpu_count() {
  int count = 0;
  guarded([&] { count = lw::cuda::count_gpus(); });
  return count;
}

// Runtimes

laneway_status laneway_runtime_create(const laneway_option* options, size_t option_count, laneway_runtime** runtime) {
  return create(runtime, "runtime", [&] {
    const lw::RuntimeOptions parsed = lw::parse_runtime_options(read_options(options, option_count));
    if (parsed.is_shared) return new laneway_runtime{lw::share_runtime(parsed), true};
    return new laneway_runtime{std::make_shared<const lw::RuntimeGroup>(parsed)};
  });
}

void laneway_runtime_release(laneway_runtime* runtime) { delete runtime; }

const char* laneway_runtime_device(const laneway_runtime* runtime) {
  return runtime != nullptr ? runtime->runtime->device_name().c_str() : "";
}

laneway_status laneway_runtime_set_memory_budget(const laneway_runtime* runtime, uint64_t bytes) {
  return guarded([&] { not_null(runtime, "runtime")->runtime->set_memory_budget(bytes); });
}

laneway_status laneway_runtime_trim(const laneway_runtime* runtime) {
  return guarded([&] { not_null(runtime, "runtime")->runtime->trim(); });
}

laneway_status laneway_runtime_synchronize(const laneway_runtime* runtime) {
  return guarded([&] { not_null(runtime, "runtime")->runtime->synchronise(); });
}

laneway_status laneway_runtime_stats(const laneway_runtime* runtime, laneway_stats* stats) {
  return guarded([&] {
    check_struct_size("stats", not_null(stats, "stats")->struct_size, sizeof(laneway_stats));
    *stats = not_null(runtime, "runtime")->runtime->stats();
  });
}

// Tensors

const char* laneway_dtype_name(laneway_dtype dtype) {
  const auto known = lw::any_dtype_from_code(dtype);
  return known ? lw::name_of(*known).data()
               : "unknown";  // NOLINT(bugprone-suspicious-stringview-data-usage): a literal
}

laneway_status laneway_tensor_create(const laneway_runtime* runtime, laneway_memory memory, laneway_dtype dtype,
                                     const int64_t* shape, size_t rank, laneway_tensor** tensor) {
  return create(tensor, "tensor", [&] {
    const lw::DType type = read_dtype(dtype);
    const lw::Shape sizes = read_shape(shape, rank);
    const lw::Memory place = read_memory(memory);
    if (place == lw::Memory::Host) return new laneway_tensor{lw::Tensor::allocate(type, sizes)};
    if (runtime == nullptr) lw::fail(lw::ErrorKind::InvalidArgument, "pinned and device memory need a runtime");
    return new laneway_tensor{runtime->runtime->allocate(place, type, sizes)};
  });
}

laneway_status laneway_tensor_wrap(void* data, laneway_dtype dtype, const int64_t* shape, size_t rank,
                                   laneway_tensor** tensor) {
  return create(tensor, "tensor", [&] {
    return new laneway_tensor{{read_dtype(dtype), read_shape(shape, rank), data, nullptr}};
  });
}

laneway_status laneway_tensor_open_ipc(int gpu, const void* handle, size_t handle_bytes, size_t bytes,
                                       laneway_tensor** tensor) {
  return create(tensor, "tensor", [&] {
    const auto given = read_array(static_cast<const std::byte*>(handle), handle_bytes, "handle");
    return new laneway_tensor{lw::cuda::open_ipc_memory(gpu, given, bytes)};
  });
}

laneway_status laneway_tensor_create_strings(const laneway_string* strings, const int64_t* shape, size_t rank,
                                             laneway_tensor** tensor) {
  return create(tensor, "tensor", [&] {
    const lw::Shape sizes = read_shape(shape, rank);
    std::vector<std::string_view> views;
    for (const auto& [data, size] : read_array(strings, lw::element_count(sizes), "strings"))
      views.emplace_back(read_array(data, size, "a string's data").data(), size);
    return new laneway_tensor{lw::make_strings(sizes, views)};
  });
}

laneway_status laneway_tensor_create_container(laneway_dtype kind, const laneway_tensor* const* items, size_t count,
                                               laneway_tensor** tensor) {
  return create(tensor, "tensor", [&] {
    std::vector<lw::Tensor> held;
    for (const laneway_tensor* item : read_array(items, count, "items"))
      held.push_back(not_null(item, "an item")->with_address());
    return new laneway_tensor{lw::make_container(read_any_dtype(kind), std::move(held))};
  });
}

laneway_status laneway_tensor_item(const laneway_tensor* container, size_t index, laneway_tensor** item) {
  return create(item, "item", [&] {
    const std::span<const lw::Tensor> items = lw::items_of(not_null(container, "container")->tensor);
    if (index >= items.size())
      lw::fail(lw::ErrorKind::InvalidArgument, "there is no item {} in {}", index, lw::format_type(container->tensor));
    return new laneway_tensor{items[index]};
  });
}

void laneway_tensor_release(laneway_tensor* tensor) { delete tensor; }

void* laneway_tensor_data(const laneway_tensor* tensor) {
  void* data = nullptr;
  if (tensor != nullptr && !lw::is_container(tensor->tensor.dtype))
    guarded([&] { data = tensor->with_address().data; });
  return data;
}

size_t laneway_tensor_bytes(const laneway_tensor* tensor) { return tensor != nullptr ? tensor->tensor.bytes() : 0; }
size_t laneway_tensor_rank(const laneway_tensor* tensor) { return tensor != nullptr ? tensor->tensor.shape.size() : 0; }

laneway_dtype laneway_tensor_dtype(const laneway_tensor* tensor) {
  return tensor != nullptr ? static_cast<laneway_dtype>(tensor->tensor.dtype) : LANEWAY_FLOAT32;
}

const int64_t* laneway_tensor_shape(const laneway_tensor* tensor) {
  return tensor != nullptr ? tensor->tensor.shape.data() : nullptr;
}

// Models

laneway_status laneway_model_load(const laneway_runtime* runtime, const char* path, const laneway_option* options,
                                  size_t option_count, laneway_model** model) {
  return create(model, "model", [&] {
    const laneway_runtime& owner = *not_null(runtime, "runtime");
    const lw::ModelOptions parsed = lw::parse_model_options(read_options(options, option_count));
    return new laneway_model(
        owner, lw::onnx::read_file(lw::path_of(not_null(path, "path")), lw::path_of(parsed.external_data_folder)),
        parsed);
  });
}

laneway_status laneway_model_load_bytes(const laneway_runtime* runtime, const void* bytes, size_t size,
                                        const laneway_option* options, size_t option_count, laneway_model** model) {
  return create(model, "model", [&] {
    const laneway_runtime& owner = *not_null(runtime, "runtime");
    const lw::ModelOptions parsed = lw::parse_model_options(read_options(options, option_count));
    return new laneway_model(owner, read_model(bytes, size, parsed), parsed);
  });
}

laneway_status laneway_find_refused_nodes(const void* bytes, size_t size, const laneway_option* options,
                                          size_t option_count, void (*refuse)(void*, const char*, const char*),
                                          void* context) {
  return guarded([&] {
    not_null(refuse, "refuse");
    const lw::onnx::Model file = read_model(bytes, size, lw::parse_model_options(read_options(options, option_count)));
    for (const auto& [output, reason] : lw::onnx::find_refused_nodes(file))
      refuse(context, output.c_str(), reason.c_str());
  });
}

void laneway_model_release(laneway_model* model) { delete model; }

size_t laneway_model_input_count(const laneway_model* model) { return model != nullptr ? model->inputs.size() : 0; }
size_t laneway_model_output_count(const laneway_model* model) { return model != nullptr ? model->outputs.size() : 0; }

const laneway_tensor_info* laneway_model_input(const laneway_model* model, size_t index) {
  return index < laneway_model_input_count(model) ? &model->inputs[index] : nullptr;
}

const laneway_tensor_info* laneway_model_output(const laneway_model* model, size_t index) {
  return index < laneway_model_output_count(model) ? &model->outputs[index] : nullptr;
}

const laneway_metadata* laneway_model_metadata(const laneway_model* model) {
  return model != nullptr ? &model->metadata : nullptr;
}

// Requests

laneway_status laneway_model_allocate_outputs(const laneway_model* model, const laneway_request* request,
                                              laneway_memory memory, laneway_tensor** results) {
  return guarded([&] {
    not_null(results, "results");
    const std::vector<lw::Tensor> outputs =
        model_of(model).allocate_outputs(read_request(request), read_memory(memory));
    hand_out({outputs.begin(), outputs.end()}, results);
  });
}

laneway_status laneway_model_warm(const laneway_model* model, const laneway_named_shape* inputs, size_t input_count,
                                  size_t callers) {
  return guarded([&] { model_of(model).warm(read_shapes(inputs, input_count), callers); });
}

laneway_status laneway_model_run(const laneway_model* model, const laneway_request* request, laneway_tensor** results) {
  return guarded([&] {
    if (lw::state::FeedbackRuns* const paged = model_of(model).feedback_runs()) {
      const lw::NamedRequest named = read_request(request, false);
      if (auto outputs = named.output_memory == lw::Memory::Device ? paged->run(named) : std::nullopt)
        return hand_out(*std::move(outputs), results);
    }
    hand_out(model_of(model).run(read_request(request)).outputs, results);
  });
}

laneway_status laneway_model_submit(const laneway_model* model, const laneway_request* request,
                                    laneway_future** future) {
  return create(future, "future", [&] { return new laneway_future{model_of(model).submit(read_request(request))}; });
}

int laneway_future_wait_for(const laneway_future* future, double seconds) {
  return future == nullptr || future->future->wait_for(std::chrono::duration<double>(seconds)) ? 1 : 0;
}

laneway_status laneway_future_get(const laneway_future* future, laneway_tensor** results) {
  return guarded([&] { hand_out(not_null(future, "future")->future->get().outputs, results); });
}

laneway_status laneway_future_notify(laneway_future* future, void (*callback)(void* context), void* context) {
  return guarded([&] {
    not_null(callback, "callback");
    not_null(future, "future")->future->on_end([callback, context] { callback(context); });
  });
}

laneway_status laneway_future_timing(const laneway_future* future, laneway_timing* timing) {
  return guarded([&] {
    using Seconds = std::chrono::duration<double>;
    check_struct_size("timing", not_null(timing, "timing")->struct_size, sizeof(laneway_timing));
    const auto& [queued, ran, batch_size] = not_null(future, "future")->future->timing();
    *timing = {sizeof(laneway_timing), Seconds(queued).count(), Seconds(ran).count(), batch_size};
  });
}

int laneway_future_cancel(laneway_future* future) { return future != nullptr && future->future->cancel() ? 1 : 0; }
void laneway_future_release(laneway_future* future) { delete future; }

laneway_status laneway_model_enqueue(const laneway_model* model, void* stream, const laneway_request* request,
                                     laneway_ticket** ticket) {
  return guarded([&] {
    // The handle comes first: nothing may fail once the work is on the stream.
    auto handle = std::make_unique<laneway_ticket>();
    handle->request = model_of(model).enqueue(stream, read_request(request));
    if (ticket != nullptr) *ticket = handle.release();
  });
}

laneway_status laneway_ticket_outputs(const laneway_ticket* ticket, laneway_tensor** results) {
  return guarded([&] { hand_out(not_null(ticket, "ticket")->request.outputs, not_null(results, "results")); });
}

int laneway_ticket_ready(const laneway_ticket* ticket) {
  bool ready = true;  // also where asking fails, so that the caller goes on to wait and gets the error
  if (ticket != nullptr && ticket->request.ticket) guarded([&] { ready = ticket->request.ticket->ready(); });
  return ready ? 1 : 0;
}

laneway_status laneway_ticket_wait(const laneway_ticket* ticket) {
  return guarded([&] {
    if (not_null(ticket, "ticket")->request.ticket) ticket->request.ticket->wait();
  });
}

void laneway_ticket_release(laneway_ticket* ticket) { delete ticket; }

// Streams

laneway_status laneway_stream_mark(int gpu, void* stream, laneway_ticket** mark) {
  return create(mark, "mark", [&] {
    const std::shared_ptr<lw::cuda::StreamMark> end = lw::cuda::mark_stream(gpu, stream);
    return new laneway_ticket{{.ticket = end}, end.get()};
  });
}

laneway_status laneway_stream_follow(int gpu, void* stream, const laneway_ticket* mark) {
  return guarded([&] {
    if (!not_null(mark, "mark")->request.ticket) return;
    if (mark->mark == nullptr) lw::fail(lw::ErrorKind::InvalidArgument, "the ticket is not from laneway_stream_mark");
    mark->mark->order_before(gpu, stream);
  });
}

laneway_status laneway_stream_copy(int gpu, void* stream, const laneway_tensor* to, const laneway_tensor* from) {
  return guarded([&] {
    const lw::Tensor& target = not_null(to, "to")->with_address();
    const lw::Tensor& source = not_null(from, "from")->with_address();
    if (!lw::is_flat(target.dtype) || !lw::is_flat(source.dtype) || target.bytes() != source.bytes()) {
      lw::fail(lw::ErrorKind::InvalidArgument, "cannot copy {} into {}", lw::format_type(source),
               lw::format_type(target));
    }
    lw::cuda::copy_on_stream(gpu, stream, target, source);
  });
}

laneway_status laneway_stream_acquire(int gpu, void** stream) {
  return create(stream, "stream", [&] { return lw::cuda::acquire_stream(gpu); });
}

void laneway_stream_release(int gpu, void* stream) {
  if (stream != nullptr) guarded([&] { lw::cuda::release_stream(gpu, stream); });
}
