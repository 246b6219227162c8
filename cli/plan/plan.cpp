#include <algorithm>
#include <map>

#include "base/paths.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/dims.h"
#include "cli/json_file.h"
#include "cli/plan/needs.h"
#include "plan/footprint.h"

namespace lw::cli {
namespace {

// A guess at a size would give a budget that fails later, so every one must be given.
std::vector<Tensor> largest_request(const onnx::Model& model, const Dims& dims) {
  std::vector<Tensor> inputs;
  std::vector<std::string> missing;
  for (const TensorInfo& input : model.signature.inputs) {
    Shape& shape = inputs.emplace_back(Tensor{input.dtype, input.shape}).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] >= 0) continue;
      const std::string name = name_of_axis(input, axis);
      if (dims.contains(name)) {
        shape[axis] = dims.at(name).high;
      } else if (std::ranges::count(missing, name) == 0) {
        missing.push_back(name);
      }
    }
  }
  if (missing.empty()) return inputs;
  fail(ErrorKind::InvalidArgument, "{} needs the largest size of each free dimension: add {}", model.name,
       join(missing, " ", [](const std::string& name) { return text("--dim {}=MAX", printable(name)); }));
}

plan::Plan whole_plan(const onnx::Model& model, Precision precision) {
  try {
    return plan::make_plan(model, precision);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    fail(error.kind(),
         "plan cannot count a model that runs in parts, where sizes and variants may depend on data; `laneway inspect` "
         "shows each part's weights, and `laneway bench` measures the peak. {}",
         error.what());
  }
}

void fill_in_bytes(ModelNeed& need, const onnx::Model& model, Precision precision) {
  const plan::Plan plan = whole_plan(model, precision);
  if (!need.shares_with) need.weights = plan::weight_bytes(plan);
  try {
    const plan::ArenaNeed arena = plan::arena_need(plan, need.inputs);
    need.whole_arena = arena.whole;
    need.least_arena = arena.least;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", model.name, error.what());
  }
}

Needs needs_of(const PlanOptions& options) {
  const Precision precision = parse_precision(options.precision);
  std::vector<onnx::Model> models;
  std::vector<Signature> signatures;
  signatures.reserve(options.models.size());
  for (const std::string& path : options.models)
    signatures.push_back(models.emplace_back(onnx::read_file(path_of(path))).signature);
  const Dims dims = parse_dims(options.dims, signatures);

  Needs needs;
  for (size_t i = 0; i < models.size(); ++i) {
    needs.models.push_back({options.models[i], largest_request(models[i], dims), names_of(signatures[i].inputs)});
  }
  std::map<std::string, size_t> first_with;  // by fingerprint
  for (size_t i = 0; i < models.size(); ++i) {
    const size_t first = first_with.emplace(onnx::fingerprint(models[i]), i).first->second;
    if (first != i) needs.models[i].shares_with = first;
    fill_in_bytes(needs.models[i], models[i], precision);
  }
  return needs;
}

}  // namespace

int plan_memory(const PlanOptions& options) {
  check_json_path(options.json);
  std::optional<size_t> budget;
  if (!options.budget.empty()) budget = parse_budget(options.budget, "--budget");

  const Needs needs = needs_of(options);
  print_needs(needs, budget);
  if (!options.json.empty()) write_json(options.json, to_json(needs, options.precision, budget));
  if (budget && !needs.fits(*budget)) {
    fail(ErrorKind::OutOfMemory, "a budget of {} is too small: the minimum is {}MiB", printable(options.budget),
         mebibytes_up(needs.minimum().total));
  }
  return 0;
}

}  // namespace lw::cli
