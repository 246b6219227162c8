// laneway._core: runtimes, and what a model says about itself.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "generation.h"
#include "requests.h"
#include "sessions.h"
#include "values.h"
#include "wires.h"

namespace lw::python {
namespace {

using Options = std::map<std::string, std::string>;

struct Runtime {
  // For a call to the C API, which gets the handle.
  template <typename Call>
  void use(const Call& action) const {
    release_finished();
    call([&] { return action(handle.get()); }, needs_gpu);
  }

  RuntimeHandle handle;
  bool needs_gpu;
  std::vector<int> gpus;  // of the engine's
};

std::vector<laneway_option> listed(const Options& options) {
  std::vector<laneway_option> list;
  list.reserve(options.size());
  for (const auto& [name, value] : options) list.push_back({without_nulls(name), without_nulls(value)});
  return list;
}

void create_runtime(Runtime* self, const Options& options) {
  const std::vector<laneway_option> list = listed(options);
  laneway_runtime* runtime = nullptr;
  call([&] { return laneway_runtime_create(list.data(), list.size(), &runtime); }, uses_gpu(options.at("device")));
  const std::string device = laneway_runtime_device(runtime);
  const bool needs_gpu = uses_gpu(device);
  std::vector<int> gpus;
  if (device.starts_with("cuda:")) {
    for (size_t at = device.find(':'); at != std::string::npos; at = device.find(',', at + 1))
      gpus.push_back(std::stoi(device.substr(at + 1)));
  }
  if (needs_gpu) note_gpu_in_use();
  new (self) Runtime{RuntimeHandle(runtime), needs_gpu, std::move(gpus)};
}

Model with_names(const Runtime& runtime, ModelHandle handle) {
  nb::list names;
  bool are_flat = true;
  while (const laneway_tensor_info* output = laneway_model_output(handle.get(), names.size())) {
    names.append(decoded(output->name));
    are_flat = are_flat && is_flat(output->dtype);
  }
  return {.handle = std::move(handle),
          .device = laneway_runtime_device(runtime.handle.get()),
          .gpus = runtime.gpus,
          .needs_gpu = runtime.needs_gpu,
          .output_names = nb::tuple(names),
          .has_flat_outputs = are_flat};
}

Model load_file(const Runtime& runtime, const nb::bytes& path, const Options& options) {
  const std::vector<laneway_option> list = listed(options);
  const std::string letters(path.c_str(), path.size());
  const char* name = without_nulls(letters);
  laneway_model* model = nullptr;
  runtime.use([&](auto* handle) { return laneway_model_load(handle, name, list.data(), list.size(), &model); });
  return with_names(runtime, ModelHandle(model));
}

Model load_bytes(const Runtime& runtime, const nb::bytes& encoded, const Options& options) {
  const std::vector<laneway_option> list = listed(options);
  const void* bytes = encoded.data();
  const size_t size = encoded.size();
  laneway_model* model = nullptr;
  runtime.use(
      [&](auto* handle) { return laneway_model_load_bytes(handle, bytes, size, list.data(), list.size(), &model); });
  return with_names(runtime, ModelHandle(model));
}

Generator load_generator(const Runtime& runtime, const nb::bytes& folder, const Options& options) {
  const std::vector<laneway_option> list = listed(options);
  const std::string letters(folder.c_str(), folder.size());
  const char* name = without_nulls(letters);
  laneway_generator* loaded = nullptr;
  runtime.use([&](auto* handle) { return laneway_generator_create(handle, name, list.data(), list.size(), &loaded); });
  Generator generator{GeneratorHandle(loaded), runtime.needs_gpu, nb::none()};
  laneway_model* encoder = nullptr;
  check(laneway_generator_encoder(loaded, &encoder));
  if (encoder != nullptr) generator.encoder = nb::cast(with_names(runtime, ModelHandle(encoder)));
  return generator;
}

Buffer allocate(const Runtime& runtime, int memory, int dtype, const std::vector<int64_t>& shape) {
  laneway_tensor* tensor = nullptr;
  check_process(runtime.needs_gpu);
  release_finished();
  check(with_room([&] {
    return laneway_tensor_create(runtime.handle.get(), static_cast<laneway_memory>(memory),
                                 static_cast<laneway_dtype>(dtype), shape.data(), shape.size(), &tensor);
  }));
  const bool is_on_gpu = memory == LANEWAY_MEMORY_DEVICE && !runtime.gpus.empty();
  return {nb::none(), TensorHandle(tensor), is_on_gpu ? runtime.gpus[0] : kHost};
}

nb::dict stats_of(const Runtime& runtime) {
  laneway_stats stats{.struct_size = sizeof(laneway_stats)};
  runtime.use([&](auto* handle) { return laneway_runtime_stats(handle, &stats); });
  nb::dict figures;
  // clang-format off
#define LW_FIGURE(name) figures[#name] = stats.name;
  LW_FIGURE(memory_budget) LW_FIGURE(device_bytes) LW_FIGURE(peak_device_bytes) LW_FIGURE(weight_bytes)
  LW_FIGURE(arena_bytes) LW_FIGURE(tuning_bytes) LW_FIGURE(tensor_bytes) LW_FIGURE(reserve_bytes)
  LW_FIGURE(reserve_used_bytes) LW_FIGURE(pinned_budget) LW_FIGURE(pinned_bytes)
  LW_FIGURE(models) LW_FIGURE(lanes) LW_FIGURE(queued) LW_FIGURE(running)
  LW_FIGURE(succeeded) LW_FIGURE(failed) LW_FIGURE(cancelled) LW_FIGURE(expired) LW_FIGURE(split)
  LW_FIGURE(batches) LW_FIGURE(mean_batch_size)
  LW_FIGURE(queue_seconds_mean) LW_FIGURE(queue_seconds_p50) LW_FIGURE(queue_seconds_p99) LW_FIGURE(queue_seconds_max)
  LW_FIGURE(variants_compiled) LW_FIGURE(shapes_tuned) LW_FIGURE(graphs)
#undef LW_FIGURE
  figures["batch_sizes"] = std::vector(std::begin(stats.batch_sizes), std::end(stats.batch_sizes));
  // clang-format on
  return figures;
}

nb::tuple describe(const laneway_tensor_info& port) {  // NOLINT(misc-no-recursion)
  nb::list sizes;
  nb::list names;
  for (int32_t axis = 0; axis < port.rank; ++axis) {
    sizes.append(port.shape[axis]);
    names.append(decoded(port.dim_names[axis]));
  }
  return nb::make_tuple(
      decoded(port.name), static_cast<int>(port.dtype), port.rank < 0 ? nb::none() : nb::object(sizes), names,
      port.element == nullptr ? nb::none() : nb::object(describe(*port.element)), static_cast<int>(port.key_dtype));
}

template <auto port_at>
nb::list ports_of(const Model& model) {
  nb::list ports;
  while (const laneway_tensor_info* port = port_at(model.handle.get(), ports.size())) ports.append(describe(*port));
  return ports;
}

nb::dict metadata_of(const Model& model) {
  const laneway_metadata& metadata = *laneway_model_metadata(model.handle.get());
  nb::dict properties;
  for (size_t i = 0; i < metadata.property_count; ++i) {
    properties[decoded(metadata.properties[i].name)] = decoded(metadata.properties[i].value);
  }
  nb::dict fields;
  fields["producer_name"] = decoded(metadata.producer_name);
  fields["producer_version"] = decoded(metadata.producer_version);
  fields["domain"] = decoded(metadata.domain);
  fields["description"] = decoded(metadata.description);
  fields["graph_name"] = decoded(metadata.graph_name);
  fields["graph_description"] = decoded(metadata.graph_description);
  fields["version"] = metadata.has_version != 0 ? nb::object(nb::int_(metadata.version)) : nb::none();
  fields["properties"] = properties;
  return fields;
}

void warm(const Model& model, const std::map<std::string, std::vector<int64_t>>& shapes, size_t callers) {
  std::vector<laneway_named_shape> inputs;
  inputs.reserve(shapes.size());
  for (const auto& [name, shape] : shapes) inputs.push_back({without_nulls(name), shape.data(), shape.size()});
  call([&] { return laneway_model_warm(model.handle.get(), inputs.data(), inputs.size(), callers); }, model.needs_gpu);
}

void bind(nb::module_& module) {
  // Daemon threads may hold objects when the interpreter goes.
  nb::set_leak_warnings(false);
  watch_process();
  module.attr("__version__") = laneway_version();
  bind_streams(module);
  bind_buffers(module);
  bind_values(module);

  nb::class_<Model> model(module, "Model");
  model.def("inputs", ports_of<laneway_model_input>)
      .def("outputs", ports_of<laneway_model_output>)
      .def("metadata", metadata_of)
      .def("warm", warm)
      .def_rw("convert_input", &Model::convert_input);
  bind_requests(module, model);
  bind_sessions(module);
  bind_generation(module);
  bind_wires(module);

  nb::class_<Runtime>(module, "Runtime")
      .def("__init__", create_runtime)
      .def_prop_ro("device", [](const Runtime& self) { return laneway_runtime_device(self.handle.get()); })
      .def("load_file", load_file)
      .def("load_bytes", load_bytes)
      .def("load_generator", load_generator)
      .def("join",
           [](const Runtime& self, const nb::dict& outputs) {
             release_finished();
             Model pipeline = with_names(self, create_pipeline(self.handle.get(), outputs));
             pipeline.prefers_host = true;
             return pipeline;
           })
      .def("allocate", allocate)
      .def("stats", stats_of)
      .def("synchronize", [](const Runtime& self) { self.use(laneway_runtime_synchronize); })
      .def("trim", [](const Runtime& self) { self.use(laneway_runtime_trim); })
      .def("set_memory_budget", [](const Runtime& self, uint64_t bytes) {
        self.use([&](auto* handle) { return laneway_runtime_set_memory_budget(handle, bytes); });
      });
}

}  // namespace
}  // namespace lw::python

NB_MODULE(_core, module) { lw::python::bind(module); }  // NOLINT(performance-unnecessary-value-param)
