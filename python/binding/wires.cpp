#include "wires.h"

#include <laneway/pipeline.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "base/fork.h"
#include "operands.h"

namespace lw::python {
namespace {

struct Wire {
  std::unique_ptr<laneway_wire, Releaser<laneway_wire_release, true>> handle;
};

// Lets one of Laneway's threads into Python, unless that is shutting down and would end the thread on the spot.
class Admission {
 public:
  Admission() { ++inside; }
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;
  ~Admission() { --inside; }

  static bool is_open() { return !is_closed; }

  // A forked child has none of the threads that were inside.
  static void forget_threads() { inside = 0; }

  static void close() {
    is_closed = true;
    const WithoutGil unlocked;
    while (inside > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  static inline std::atomic<int> inside = 0;
  static inline std::atomic<bool> is_closed = false;
};

// The callable takes a list of Buffers and the device's name, and gives a list of Buffers and plain arrays.
struct Callback {
  nb::object callable;
  size_t input_count = 0;

  laneway_status invoke(laneway_call* state) const {
    nb::list inputs;
    for (size_t i = 0; i < input_count; ++i) {
      laneway_tensor* input = nullptr;
      check(laneway_call_input(state, i, &input));
      inputs.append(Buffer{nb::none(), TensorHandle(input)});
    }
    const nb::list outputs(callable(inputs, laneway_call_device(state)));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const nb::object output = outputs[i];
      const TensorHandle array = borrow_array(output, false);
      const laneway_tensor* tensor = array ? array.get() : nb::cast<Buffer&>(output).tensor.get();
      const WithoutGil unlocked;
      if (const laneway_status status = laneway_call_set_output(state, i, tensor); status != LANEWAY_OK) return status;
    }
    return LANEWAY_OK;
  }

  static laneway_status run(void* self, laneway_call* state) noexcept {
    const Admission admission;
    if (!Admission::is_open()) {
      laneway_call_set_error(state, "Python is shutting down");
      return LANEWAY_CANCELLED;
    }
    const nb::gil_scoped_acquire locked;
    try {
      return static_cast<const Callback*>(self)->invoke(state);
    } catch (const nb::python_error& error) {
      laneway_call_set_error(state, error.what());
      if (error.matches(PyExc_MemoryError)) return LANEWAY_OUT_OF_MEMORY;
      if (!error.matches(PyExc_KeyboardInterrupt)) return LANEWAY_INVALID_INPUT;
      PyErr_SetInterrupt();  // for the caller of `run`
      return LANEWAY_CANCELLED;
    } catch (const std::bad_alloc&) {
      laneway_call_set_error(state, "out of host memory");
      return LANEWAY_OUT_OF_MEMORY;
    } catch (const std::exception& error) {
      laneway_call_set_error(state, error.what());
      return LANEWAY_INTERNAL_ERROR;
    }
  }

  static void release(void* self) noexcept {
    const Admission admission;
    if (!Admission::is_open()) return;
    const nb::gil_scoped_acquire locked;
    delete static_cast<Callback*>(self);
  }
};

// `action` gets the inputs' handles, their count, and room for the outputs'.
template <typename Action>
nb::list connect(const nb::list& inputs, size_t output_count, const Action& action) {
  std::vector<const laneway_wire*> handles;
  for (const nb::handle input : inputs) handles.push_back(nb::cast<const Wire&>(input).handle.get());
  std::vector<laneway_wire*> made(output_count);
  std::vector<Wire> owned(output_count);
  call([&] { return action(handles.data(), handles.size(), made.data()); });
  for (size_t i = 0; i < output_count; ++i) owned[i].handle.reset(made[i]);
  nb::list wires;
  for (Wire& wire : owned) wires.append(std::move(wire));
  return wires;
}

nb::object wire_input(const std::string& name, int dtype, const std::vector<int64_t>& shape) {
  return connect(nb::list(), 1, [&](const laneway_wire* const* /*none*/, size_t /*count*/, laneway_wire** wire) {
    return laneway_wire_input(name.c_str(), static_cast<laneway_dtype>(dtype), shape.data(), shape.size(), wire);
  })[0];
}

nb::object wire_image(const std::string& name) {
  return connect(nb::list(), 1, [&](const laneway_wire* const* /*none*/, size_t /*count*/, laneway_wire** wire) {
    return laneway_wire_image(name.c_str(), wire);
  })[0];
}

nb::list wire_step(const std::string& step, const std::map<std::string, std::string>& options, const nb::list& inputs,
                   size_t output_count) {
  std::vector<laneway_option> views;
  views.reserve(options.size());
  for (const auto& [name, value] : options) views.push_back({name.c_str(), value.c_str()});
  return connect(inputs, output_count, [&](auto... wires) {
    return laneway_wire_step(step.c_str(), views.data(), views.size(), wires..., output_count);
  });
}

nb::list wire_model(const Model& model, const nb::list& inputs) {
  return connect(inputs, model.output_names.size(),
                 [&](auto... wires) { return laneway_wire_model(model.handle.get(), wires...); });
}

nb::list wire_function(const std::string& name, nb::object callable, const nb::list& inputs,
                       const std::vector<int>& dtypes, bool on_device) {
  std::vector<laneway_dtype> types;
  types.reserve(dtypes.size());
  for (const int dtype : dtypes) types.push_back(static_cast<laneway_dtype>(dtype));
  auto callback = std::make_unique<Callback>(Callback{std::move(callable), inputs.size()});
  return connect(inputs, types.size(), [&](auto... wires) {
    const laneway_function function{.struct_size = sizeof(laneway_function),
                                    .name = name.c_str(),
                                    .run = Callback::run,
                                    .context = callback.release(),
                                    .release = Callback::release,
                                    .output_types = types.data(),
                                    .output_count = types.size(),
                                    .on_device = on_device ? 1 : 0};
    return laneway_wire_function(&function, wires...);
  });
}

}  // namespace

ModelHandle create_pipeline(const laneway_runtime* runtime, const nb::dict& outputs) {
  std::vector<laneway_named_wire> named;
  for (const auto& [name, wire] : outputs)
    named.push_back({nb::cast<const char*>(name), nb::cast<const Wire&>(wire).handle.get()});
  laneway_model* pipeline = nullptr;
  call([&] { return laneway_pipeline_create(runtime, named.data(), named.size(), &pipeline); });
  return ModelHandle(pipeline);
}

void bind_wires(nb::module_& module) {
  after_fork(Admission::forget_threads);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(Admission::close));
  nb::class_<Wire>(module, "Wire")
      .def_static("input", wire_input)
      .def_static("image", wire_image)
      .def_static("step", wire_step)
      .def_static("model", wire_model)
      .def_static("function", wire_function);
}

}  // namespace lw::python
