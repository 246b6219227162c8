#include <algorithm>
#include <map>

#include "base/paths.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/dims.h"
#include "cli/json_file.h"
#include "cli/plan/needs.h"
#include "model/describe.h"
#include "state/layout.h"

namespace lw::cli {
namespace {

// A guess at a size would give a budget that fails later, so every one must be given.
std::vector<Tensor> largest_request(const onnx::Model& model, const Dims& dims) {
  std::vector<Tensor> inputs;
  std::vector<std::string> missing;
  for (const TensorInfo& input : model.signature.inputs) {
    if (is_plain(input.dtype) && !input.has_shape)
      fail(ErrorKind::Unsupported, "{}: input {} declares no rank, so it has no largest shape", model.name,
           quote(input.name));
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

model::Footprint named_footprint(const onnx::Model& model, Precision precision, const std::vector<Tensor>& inputs) {
  try {
    return model::footprint_of(model, precision, inputs);
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(model.name) != std::string_view::npos) throw;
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
  std::vector<model::Footprint> footprints;
  std::vector<const plan::Plan*> plans;
  size_t earlier_weights = 0;
  for (size_t i = 0; i < models.size(); ++i) {
    const size_t first = first_with.emplace(onnx::fingerprint(models[i]), i).first->second;
    ModelNeed& need = needs.models[i];
    if (first != i) need.shares_with = first;
    const model::Footprint& footprint = footprints.emplace_back(named_footprint(models[i], precision, need.inputs));
    for (const std::shared_ptr<const plan::Plan>& plan : footprint.plans) plans.push_back(plan.get());
    const size_t weights = plan::weight_bytes(plans);
    need.weights = weights - std::exchange(earlier_weights, weights);
    need.whole_arena = footprint.arena.whole;
    need.least_arena = footprint.arena.least;
    need.is_exact = footprint.is_exact;
    const state::Layout layout(footprint.signature, {});
    need.token_state = layout.caches[state::kAppended].entry_bytes;
    need.encoded_state = layout.caches[state::kEncoded].entry_bytes;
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
