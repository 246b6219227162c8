#include "server/models/warming.h"

#include <algorithm>

#include "base/log.h"
#include "server/models/signature.h"

namespace lw::server {
namespace {

constexpr int64_t kUsualTextTokens = 128;

void run_warmup(const ServedModel& served, const Warmup& warmup, bool is_batched) {
  laneway::Tensors inputs;
  for (Sample sample : warmup.inputs) {
    const auto declared = std::ranges::find(served.facts.inputs, sample.name, &TensorFacts::name);
    if (declared != served.facts.inputs.end() && declared->extras.reshape) {
      const size_t batch_axes = declared->shape.size() - declared->dims.size();
      sample.dims.insert(sample.dims.begin(), batch_axes, 1);
      sample.dims = shape_for_model(*declared, sample.dims);
      sample.dims.erase(sample.dims.begin(), sample.dims.begin() + static_cast<ptrdiff_t>(batch_axes));
    }
    inputs.add(sample.name, tensor_of(sample, is_batched ? std::optional(warmup.rows) : std::nullopt));
  }
  if (!served.sequences) served.model_for().warm(inputs.shapes(), 1);
  for (uint32_t i = 0; i < warmup.count; ++i) {
    if (served.sequences) {
      served.sequences->rehearse(inputs);
    } else {
      served.model_for().run(inputs);
    }
  }
}

// A free first axis is 1. Nothing where another is not known.
std::optional<Shape> shape_to_warm(const laneway::TensorInfo& input, const ServedModel& served,
                                   const Options& options) {
  if (!input.shape) return std::nullopt;
  Shape shape = *input.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const std::string& name : {input.dim_names[axis], text("{}.shape[{}]", input.name, axis)}) {
      if (shape[axis] < 0 && options.dims.contains(name)) shape[axis] = options.dims.at(name);
    }
    if (shape[axis] < 0 && axis == 0) shape[axis] = 1;
    if (shape[axis] < 0 && served.text) shape[axis] = std::min(kUsualTextTokens, served.text->most_tokens);
    if (shape[axis] < 0) return std::nullopt;
  }
  return shape;
}

// A prompt of one chunk and one of several, and each way to choose a token.
std::vector<std::function<void()>> generator_tasks(const laneway::Generator& generator, int64_t most_tokens) {
  constexpr int64_t kNewTokens = 3;
  std::vector<std::function<void()>> tasks;
  for (const auto& [length, temperature, top_p] : {std::tuple(16, 0.0, 1.0), {16, 1.0, 1.0}, {300, 1.0, 0.9}}) {
    const Tokens prompt(std::clamp<int64_t>(most_tokens - kNewTokens, 1, length), 0);
    const laneway::GenerationOptions options{
        .max_new_tokens = kNewTokens, .temperature = temperature, .top_p = top_p, .stop_tokens = Tokens()};
    tasks.emplace_back([&generator, prompt, options] {
      for (laneway::Generation generation = generator.generate(prompt, options); generation.next();) {
      }
    });
  }
  return tasks;
}

std::vector<std::function<void()>> model_tasks(const ServedModel& served, int max_batch, const Options& options) {
  std::vector<laneway::NamedShape> shapes;
  for (const laneway::TensorInfo& input : served.model_for().inputs()) {
    if (input.dtype == laneway::DType::Optional) continue;
    if (const std::optional<Shape> shape = shape_to_warm(input, served, options)) {
      shapes.push_back({input.name, *shape});
      continue;
    }
    const std::string message = text("{} is not warmed: --dim does not give every size of input {}, [{}]",
                                     quote(served.facts.name), quote(input.name), join(input.dim_names, ", ", quote));
    if (options.only_prepares) fail(ErrorKind::InvalidArgument, "{}", message);
    log(LogLevel::Warning, message);
    return {};
  }
  // Each finds the smaller batches done. The steps are for the progress.
  std::vector<std::function<void()>> tasks;
  for (int callers = 1; callers < 2 * max_batch; callers *= 2)
    tasks.emplace_back([&served, shapes, callers] { served.model_for().warm(shapes, callers); });
  return tasks;
}

}  // namespace

void run_warmups(const ServedModel& served, const ModelConfig& config) {
  for (const Warmup& warmup : config.warmups) {
    try {
      run_warmup(served, warmup, config.max_batch_size > 0);
    } catch (const std::exception& error) {
      refuse_config("model_warmup {} fails: {}", quote(warmup.name), error.what());
    }
  }
}

void warm(const ServedModel& served, int max_batch, const Options& options) {
  const std::vector<std::function<void()>> tasks = served.generator
                                                       ? generator_tasks(*served.generator, served.text->most_tokens)
                                                       : model_tasks(served, max_batch, options);
  for (size_t done = 0; done <= tasks.size() && !tasks.empty(); ++done) {
    if (options.show_progress) options.show_progress(served.facts.name, done, tasks.size());
    if (done < tasks.size()) tasks[done]();
  }
}

}  // namespace lw::server
