// Pipelines in Laneway's C++20 API, header-only over pipeline.h. docs/pipelines.md describes each step.
//
//   namespace steps = laneway::steps;
//   const auto [image, placement] = steps::resize(steps::image("frame"), {224, 224});
//   const auto [scores, labels] = steps::top_k(steps::model(classifier, {steps::normalize(image)})[0], 5);
//   const laneway::Pipeline pipeline(gpu, {{"scores", scores}, {"labels", labels}});
//   laneway::Tensors outputs = pipeline.run({{"frame", frame}});
#ifndef LANEWAY_PIPELINE_HPP
#define LANEWAY_PIPELINE_HPP

#include <laneway/pipeline.h>

#include <array>
#include <charconv>
#include <functional>
#include <laneway/laneway.hpp>

namespace laneway {

// A tensor that each request of a pipeline will have. Copies name the same one.
class Wire {
 public:
  // Takes over a handle of the C API.
  explicit Wire(laneway_wire* handle) : handle_(handle, laneway_wire_release) {}
  const laneway_wire* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<laneway_wire> handle_;
};

struct NamedWire {
  std::string name;
  Wire wire;
};

// A model that is made of other models, steps and functions. The models must be the runtime's.
class Pipeline : public Model {
 public:
  Pipeline(const Runtime& runtime, const std::vector<NamedWire>& outputs) : Model(create(runtime, outputs)) {}

 private:
  static laneway_model* create(const Runtime& runtime, const std::vector<NamedWire>& outputs) {
    std::vector<laneway_named_wire> named;
    named.reserve(outputs.size());
    for (const auto& [name, wire] : outputs) named.push_back({name.c_str(), wire.handle()});
    laneway_model* pipeline = nullptr;
    detail::check(laneway_pipeline_create(runtime.handle(), named.data(), named.size(), &pipeline));
    return pipeline;
  }
};

namespace steps {

struct Size {
  int64_t height = 0;
  int64_t width = 0;
};

// Each value becomes (value * scale - mean) / std.
struct Normalization {
  std::array<double, 3> mean{0, 0, 0};  // of the result's channels
  std::array<double, 3> std{1, 1, 1};
  double scale = 1.0 / 255;
  bool swap_channels = false;   // between BGR and RGB
  std::string layout = "nchw";  // or nhwc
  DType dtype = DType::Float32;
};

struct Suppression {
  double score_threshold = 0.25;
  double iou_threshold = 0.45;
  int64_t max_detections = 100;
  bool by_class = true;
};

// clang-format off
struct Resized { Wire image, placement; };
struct Candidates { Wire boxes, scores, classes; };
struct Detections { Wire boxes, scores, classes, count; };
struct Top { Wire values, indices; };
// clang-format on

// Called from any thread, and from several at once. It must not change its inputs.
using Function = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

}  // namespace steps

namespace detail {

template <typename Connect>
std::vector<Wire> connect(const std::vector<Wire>& inputs, size_t output_count, const Connect& action) {
  std::vector<const laneway_wire*> handles;
  handles.reserve(inputs.size());
  for (const Wire& input : inputs) handles.push_back(input.handle());
  Handles<laneway_wire, laneway_wire_release> outputs(output_count);
  check(action(handles.data(), handles.size(), outputs.data()));
  return outputs.take_all<Wire>();
}

inline std::vector<Wire> step(const char* name, const std::vector<Wire>& inputs, size_t output_count,
                              const std::map<std::string, std::string>& options = {}) {
  std::vector<laneway_option> views;
  views.reserve(options.size());
  for (const auto& [key, value] : options) views.push_back({key.c_str(), value.c_str()});
  return connect(inputs, output_count, [&](const laneway_wire* const* given, size_t count, laneway_wire** outputs) {
    return laneway_wire_step(name, views.data(), views.size(), given, count, outputs, output_count);
  });
}

inline std::string listed(double number) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

inline std::string listed(const std::array<double, 3>& n) {
  return listed(n[0]) + "," + listed(n[1]) + "," + listed(n[2]);
}
inline std::string listed(steps::Size size) { return std::to_string(size.height) + "," + std::to_string(size.width); }

struct FunctionContext {
  steps::Function function;
  size_t input_count = 0;

  static laneway_status run(void* context, laneway_call* call) noexcept {
    const auto& self = *static_cast<const FunctionContext*>(context);
    try {
      TensorHandles handles(self.input_count);
      for (size_t i = 0; i < self.input_count; ++i) check(laneway_call_input(call, i, handles.data() + i));
      const std::vector<Tensor> inputs = handles.take_all<Tensor>();
      const std::vector<Tensor> outputs = self.function(inputs);
      for (size_t i = 0; i < outputs.size(); ++i) check(laneway_call_set_output(call, i, outputs[i].handle()));
      return LANEWAY_OK;
    } catch (const Error& error) {
      laneway_call_set_error(call, error.what());
      return error.status();
    } catch (const std::bad_alloc&) {
      laneway_call_set_error(call, "out of host memory");
      return LANEWAY_OUT_OF_MEMORY;
    } catch (const std::exception& error) {
      laneway_call_set_error(call, error.what());
    } catch (...) {
      laneway_call_set_error(call, "it threw an exception of unknown type");
    }
    return LANEWAY_INVALID_INPUT;
  }
};

}  // namespace detail

namespace steps {

// A size of -1 is free.
inline Wire input(const std::string& name, DType dtype, const Shape& shape) {
  laneway_wire* wire = nullptr;
  detail::check(laneway_wire_input(name.c_str(), static_cast<laneway_dtype>(dtype), shape.data(), shape.size(), &wire));
  return Wire(wire);
}

// An input that is one uint8 image of any size: [height, width], or [height, width, channels] with 1, 3 or 4.
inline Wire image(const std::string& name) {
  laneway_wire* wire = nullptr;
  detail::check(laneway_wire_image(name.c_str(), &wire));
  return Wire(wire);
}

// Inputs and outputs are in the model's order.
inline std::vector<Wire> model(const Model& model, const std::vector<Wire>& inputs) {
  return detail::connect(inputs, model.outputs().size(),
                         [&](auto... wires) { return laneway_wire_model(model.handle(), wires...); });
}

// An exception fails its request alone: a laneway::Error as itself, std::bad_alloc as OutOfMemory, and any other as
// InvalidInput.
inline std::vector<Wire> function(const std::string& name, Function function, const std::vector<Wire>& inputs,
                                  const std::vector<DType>& output_types, bool on_device = false) {
  std::vector<laneway_dtype> types;
  types.reserve(output_types.size());
  for (const DType type : output_types) types.push_back(static_cast<laneway_dtype>(type));
  return detail::connect(inputs, types.size(), [&](auto... wires) {
    const laneway_function described{sizeof(laneway_function),
                                     name.c_str(),
                                     detail::FunctionContext::run,
                                     new detail::FunctionContext{std::move(function), inputs.size()},
                                     [](void* context) { delete static_cast<detail::FunctionContext*>(context); },
                                     types.data(),
                                     types.size(),
                                     on_device ? 1 : 0};
    return laneway_wire_function(&described, wires...);
  });
}

inline Resized letterbox(const Wire& frame, Size size, int fill = 114) {
  const auto wires =
      detail::step("letterbox", {frame}, 2, {{"size", detail::listed(size)}, {"fill", std::to_string(fill)}});
  return {wires[0], wires[1]};
}

inline Resized resize(const Wire& frame, Size size) {
  const auto wires = detail::step("resize", {frame}, 2, {{"size", detail::listed(size)}});
  return {wires[0], wires[1]};
}

inline Wire crop(const Wire& frame, const Wire& boxes, Size size) {
  return detail::step("crop", {frame, boxes}, 1, {{"size", detail::listed(size)}})[0];
}

inline Wire normalize(const Wire& images, const Normalization& options = {}) {
  return detail::step("normalize", {images}, 1,
                      {{"mean", detail::listed(options.mean)},
                       {"std", detail::listed(options.std)},
                       {"scale", detail::listed(options.scale)},
                       {"swap_channels", options.swap_channels ? "true" : "false"},
                       {"layout", options.layout},
                       {"dtype", std::string(name_of(options.dtype))}})[0];
}

inline Candidates decode_yolo(const Wire& output, int version = 8) {
  const auto wires = detail::step("decode_yolo", {output}, 3, {{"version", std::to_string(version)}});
  return {wires[0], wires[1], wires[2]};
}

inline Candidates decode_detr(const Wire& logits, const Wire& boxes, Size size) {
  const auto wires = detail::step("decode_detr", {logits, boxes}, 3, {{"size", detail::listed(size)}});
  return {wires[0], wires[1], wires[2]};
}

inline Detections nms(const Candidates& candidates, const Suppression& options = {}) {
  const auto wires = detail::step("nms", {candidates.boxes, candidates.scores, candidates.classes}, 4,
                                  {{"score_threshold", detail::listed(options.score_threshold)},
                                   {"iou_threshold", detail::listed(options.iou_threshold)},
                                   {"max_detections", std::to_string(options.max_detections)},
                                   {"by_class", options.by_class ? "true" : "false"}});
  return {wires[0], wires[1], wires[2], wires[3]};
}

inline Wire to_frame(const Wire& boxes, const Wire& placement) {
  return detail::step("to_frame", {boxes, placement}, 1)[0];
}

inline Wire softmax(const Wire& scores) { return detail::step("softmax", {scores}, 1)[0]; }

inline Top top_k(const Wire& scores, int64_t k) {
  const auto wires = detail::step("top_k", {scores}, 2, {{"k", std::to_string(k)}});
  return {wires[0], wires[1]};
}

}  // namespace steps
}  // namespace laneway

#endif
