#include "state/paged_plans.h"

#include <algorithm>

#include "base/log.h"
#include "passes/passes.h"
#include "plan/plan.h"
#include "state/supplies.h"

namespace lw::state {
namespace {

using onnx::Dim;

// A model that is compiled for each length would otherwise pile them up.
constexpr size_t kMostPlans = 32;

Dim tokens_in(const StepKind& kind, CacheId cache) { return kind.has_tokens.at(cache) ? Dim{cache, true} : Dim{0}; }

std::optional<Dim> second_axis(const StepKind& kind, std::optional<size_t> input) {
  if (!input) return std::nullopt;
  const std::vector<Dim> shape = kind.inputs[*input].value_or(onnx::ValueType()).shape.value_or(std::vector<Dim>());
  return shape.size() > 1 ? std::optional(shape[1]) : std::nullopt;
}

onnx::Frontier frontier_of(const onnx::Block& block, const Signature& signature, const Layout& layout,
                           const StepShape& shape) {
  const StepKind& kind = shape.kind;
  onnx::Frontier frontier{.names = block.inputs(), .size_names = {"past", "encoded"}, .is_start = true};
  frontier.size_names.resize(shape.sample.sizes.size());
  const Dim past = tokens_in(kind, kAppended);
  const Dim encoded = second_axis(kind, layout.encoder_state).value_or(tokens_in(kind, kEncoded));
  const Dim fresh = second_axis(kind, layout.tokens).value_or(Dim());
  for (size_t input = 0; input < kind.inputs.size(); ++input) {
    const TensorInfo& declared = signature.inputs[input];
    const onnx::ValueType& type =
        frontier.types.emplace_back(kind.inputs[input].value_or(onnx::ValueType{declared.dtype}));
    const std::vector<Dim> dims = type.shape.value_or(std::vector<Dim>());
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (!dims[axis].is_symbol || !frontier.size_names[dims[axis].number].empty()) continue;
      frontier.size_names[dims[axis].number] = text("{}.shape[{}]", declared.name, axis);
    }
    if (kind.inputs[input] || layout.is_cached[input]) continue;
    frontier.formulas[input] = [=, &declared, supply = layout.supplies[input]](ir::Builder& b, const auto& size_of) {
      return supplied_value(b, supply, declared, {size_of(past), size_of(fresh), size_of(encoded), size_of(past)});
    };
  }
  for (const CacheId cache : {kAppended, kEncoded}) {
    for (const StateTensor& tensor : layout.caches.at(cache).tensors) {
      std::vector<Dim> dims = onnx::fixed_dims(tensor.token_shape);
      dims[tensor.axis] = tokens_in(kind, cache);
      frontier.types[tensor.input].shape = std::move(dims);
    }
  }
  return frontier;
}

// Of the model. Once an encoder's cache is set, its outputs only repeat it, or are empty.
std::vector<size_t> wanted_outputs(const Layout& layout, const StepKind& kind) {
  std::vector<size_t> wanted;
  for (size_t output = 0; kind.gives_outputs && output < layout.is_state.size(); ++output) {
    if (!layout.is_state[output]) wanted.push_back(output);
  }
  const auto add = [&](const std::vector<StateTensor>& tensors) {
    for (const StateTensor& tensor : tensors) {
      if (tensor.output) wanted.push_back(*tensor.output);
    }
  };
  add(layout.whole);
  add(layout.caches[kAppended].tensors);
  if (!kind.has_tokens[kEncoded]) add(layout.caches[kEncoded].tensors);
  return wanted;
}

// The largest value of an index that is a formula, where it is at the end of each axis.
std::optional<ir::Expr> last_index(const ir::Body& body, const ir::Instruction& check) {
  const ir::Instruction& given = body[check.args[0]];
  if (given.op != ir::Op::Index || check.args.size() > 1 || dependencies_of(given).size() > given.args.size())
    return std::nullopt;
  return substitute(given.index[0], [](const ir::Atom& atom) {
    return atom.kind == ir::AtomKind::Variable ? std::optional(atom.args[0] - 1) : std::nullopt;
  });
}

}  // namespace

PagedPlan::PagedPlan(model::OnnxCompiler& compiler, const Layout& layout, const StepShape& shape)
    : compiler_(compiler), kind_(shape.kind) {
  const onnx::Model& file = compiler.file;
  const onnx::Block block(*file.document, file.document->graph, nullptr);
  const onnx::NodeSet nodes = block.after(block.all_nodes(), {});
  onnx::Frontier frontier = frontier_of(block, compiler.compiled.signature, layout, shape);
  if (const Dim tokens = second_axis(kind_, layout.tokens).value_or(Dim()); tokens.is_symbol)
    tokens_symbol_ = tokens.number;
  try {
    onnx::Survey survey = onnx::survey(file, block, nodes, std::move(frontier), &shape.sample);
    guards_ = std::move(survey.guards);
    if (survey.rest) page(*std::move(survey.rest), layout, wanted_outputs(layout, kind_));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported && error.kind() != ErrorKind::InvalidModel) throw;
  }
  log(LogLevel::Debug, text("{}: sessions {} the past from pages{}", file.name, is_paged() ? "read" : "cannot read",
                            causal_size ? ", and take long prompts in chunks" : ""));
}

void PagedPlan::page(onnx::Part part, const Layout& layout, const std::vector<size_t>& results) {
  guards_ = std::move(part.guards);
  requirements_ = part.graph.requirements;
  size_names_ = part.graph.size_names;
  const Signature& declared = compiler_.compiled.signature;
  std::vector<ir::Value> values;
  for (const size_t output : results) {
    const auto result = std::ranges::find(part.result_names, declared.outputs[output].name) - part.result_names.begin();
    if (result == std::ssize(part.results) || part.results[result].counted_axis) return;
    const std::optional<size_t> port = part.results[result].port;
    if (!port) return;
    values.push_back(part.graph.outputs[*port]);
  }
  note_limits(part.graph);
  if (std::ranges::any_of(part.sources, &onnx::Part::Source::is_size)) return;
  part.graph.outputs = values;

  std::vector<passes::CacheTerms> terms;
  for (const CacheLayout& cache : layout.caches) {
    if (cache.tensors.empty()) break;
    const size_t element = size_of(cache.tensors[0].dtype);
    terms.push_back({{}, static_cast<int64_t>(cache.entry_bytes / element), cache.page_tokens});
    for (const StateTensor& tensor : cache.tensors) {
      const auto input =
          std::ranges::find(part.sources, tensor.input, &onnx::Part::Source::index) - part.sources.begin();
      const auto output = static_cast<size_t>(std::ranges::find(results, tensor.output) - results.begin());
      terms.back().pairs.push_back({static_cast<size_t>(input),
                                    output < results.size() ? std::optional(output) : std::nullopt, tensor.axis,
                                    static_cast<int64_t>(tensor.offset / element)});
    }
  }
  std::optional<passes::PagedGraph> paged = passes::page_caches(
      passes::optimise_attention(passes::unorder_scatters(std::move(part.graph), compiler_.options.deterministic),
                                 compiler_.options.precision),
      terms);
  if (!paged) return;

  for (size_t table = paged->inputs.size(); table < paged->graph.inputs.size(); ++table)
    signature_.inputs.push_back({"pages", DType::Int64});
  for (const size_t input : paged->inputs)
    signature_.inputs.push_back(declared.inputs[inputs.emplace_back(part.sources[input].index)]);
  size_t caches_with_outputs = 0;
  for (size_t cache = 0; cache < terms.size(); ++cache) {
    if (!terms[cache].pairs[0].output) continue;
    growth.at(cache) = paged->caches[cache].growth;
    ++caches_with_outputs;
  }
  for (const ir::Value value : paged->graph.outputs) {
    const size_t port = signature_.outputs.size();
    const bool is_entries = port + caches_with_outputs >= paged->graph.outputs.size();
    signature_.outputs.push_back(
        {is_entries ? "entries" : declared.outputs[results[port]].name, paged->graph[value].dtype});
    if (is_entries) continue;
    outputs.push_back(results[port]);
    output_shapes.push_back(paged->graph[value].shape);
  }
  if (paged->causal_size && tokens_symbol_ && size_of_symbol(*tokens_symbol_) == paged->causal_size) {
    causal_size = paged->causal_size;
    causal_symbol = *tokens_symbol_;
  }
  paged_ = std::move(paged->graph);
}

void PagedPlan::note_limits(const ir::Graph& graph) {
  for (const ir::Requirement& requirement : graph.requirements) limits_.push_back(requirement.condition);
  for (const ir::Node& node : graph.nodes) {
    const auto* map = node.as<ir::Map>();
    for (int id = 0; map != nullptr && id < map->body.size(); ++id) {
      const ir::Instruction& in = map->body[id];
      if (in.op != ir::Op::CheckedIndex || in.target == ir::BodyBuilder::kUnreported || in.index[0].varies()) continue;
      if (const std::optional<ir::Expr> last = last_index(map->body, in)) limits_.push_back(less(*last, in.index[0]));
    }
  }
}

std::optional<size_t> PagedPlan::size_of_symbol(int64_t symbol) const {
  const auto found = std::ranges::find(guards_.symbols, symbol);
  return found == guards_.symbols.end() ? std::nullopt : std::optional<size_t>(found - guards_.symbols.begin());
}

std::optional<std::vector<int64_t>> PagedPlan::sizes_for(const StepShape& shape) const {
  return shape.kind == kind_ ? guards_.check(&shape.sample) : std::nullopt;
}

std::optional<int64_t> PagedPlan::exceeded_limit(std::vector<int64_t> sizes) const {
  const auto fits = [&] {
    return std::ranges::all_of(limits_, [&](const ir::Expr& e) { return evaluate(e, sizes) != 0; });
  };
  if (fits()) return std::nullopt;
  const std::optional<size_t> past_size = size_of_symbol(kAppended);
  const std::optional<size_t> fresh_size = size_of_symbol(tokens_symbol_.value_or(-1));
  const int64_t past = past_size ? sizes[*past_size] : 0;
  const auto fits_in_all = [&](int64_t tokens) {
    const int64_t earlier = fresh_size ? std::min(past, tokens - 1) : tokens - 1;
    if (past_size) sizes[*past_size] = earlier;
    if (fresh_size) sizes[*fresh_size] = tokens - earlier;
    return fits();
  };
  // Only a condition that all longer runs fail too is about the length.
  int64_t too_many = past + (fresh_size ? sizes[*fresh_size] : 1);
  int64_t most = 2;
  if (most >= too_many || !fits_in_all(most) || fits_in_all(too_many + 1) || fits_in_all(2 * too_many))
    return std::nullopt;
  while (most + 1 < too_many) {
    const int64_t middle = (most + too_many) / 2;
    (fits_in_all(middle) ? most : too_many) = middle;
  }
  return most;
}

const model::LoadedStage& PagedPlan::stage() const {
  const std::lock_guard lock(compiling_);
  if (!stage_) {
    stage_ = compiler_.load(plan::make_stacked_plan(paged_.value(), signature_, compiler_.options.precision),
                            signature_, false);
    paged_->nodes = {};
    ++*stage_->engine.variants_compiled;
  }
  return *stage_;
}

PagedPlans::PagedPlans(const model::CompiledModel& compiled, const Layout& layout)
    : signature_(compiled.signature), layout_(layout) {
  const auto* source = std::any_cast<std::shared_ptr<model::OnnxCompiler>>(&compiled.source);
  const std::vector<StateTensor>& encoded = layout.caches[kEncoded].tensors;
  const auto is_like_first = [&](const StateTensor& tensor) { return !tensor.output == !encoded[0].output; };
  if (source != nullptr && !layout.caches[kAppended].tensors.empty() && std::ranges::all_of(encoded, is_like_first) &&
      std::ranges::all_of(layout.caches, &CacheLayout::has_one_type)) {
    compiler_ = source->get();
  }
}

std::optional<StepShape> PagedPlans::shape_of(std::span<const Tensor> inputs,
                                              const std::array<int64_t, kCaches>& cached, bool gives_outputs,
                                              bool keeps_tokens_free) const {
  if (compiler_ == nullptr || inputs.size() != signature_.inputs.size()) return std::nullopt;
  StepShape shape{{.has_tokens = {cached[kAppended] > 0, cached[kEncoded] > 0}, .gives_outputs = gives_outputs},
                  {{cached.begin(), cached.end()}, [](size_t /*value*/) { return std::optional<Tensor>(); }}};
  shape.kind.inputs.resize(inputs.size());
  std::vector<int64_t>& sizes = shape.sample.sizes;
  std::vector<std::string_view> names(sizes.size());
  const auto dim_of = [&](size_t input, size_t axis) -> Dim {
    const TensorInfo& declared = signature_.inputs[input];
    const int64_t size = inputs[input].shape[axis];
    if (input == layout_.encoder_state && axis == 1 && size > 0 && size == cached[kEncoded]) return {kEncoded, true};
    // Attention to a single key folds away, and that plan would need its own copy of the merged weights.
    const bool is_kept_free =
        (keeps_tokens_free || cached[kAppended] == 0) && input == layout_.tokens && axis == 1 && size > 0;
    if ((declared.has_shape && declared.shape[axis] >= 0) || (size <= 1 && !is_kept_free)) return {size};
    const std::string_view name = declared.has_shape ? declared.dim_names[axis] : std::string_view();
    size_t symbol = kCaches;
    while (symbol < sizes.size() && (name.empty() || names[symbol] != name || sizes[symbol] != size)) ++symbol;
    if (symbol == sizes.size()) {
      sizes.push_back(size);
      names.push_back(name);
    }
    return {static_cast<int64_t>(symbol), true};
  };
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (layout_.is_cached[input] || (inputs[input].dtype == DType::Optional && layout_.supplies[input] != Supply::None))
      continue;
    if (!is_plain(inputs[input].dtype)) return std::nullopt;
    std::vector<Dim> dims(inputs[input].shape.size());
    for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = dim_of(input, axis);
    shape.kind.inputs[input] = {inputs[input].dtype, std::move(dims)};
  }
  return shape;
}

std::shared_ptr<const PagedPlan> PagedPlans::find(const StepShape& shape) const {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(plans_, [&](const auto& plan) { return plan->sizes_for(shape).has_value(); });
  return found == plans_.end() ? nullptr : *found;
}

std::shared_ptr<const PagedPlan> PagedPlans::plan_for(const StepShape& shape) {
  if (std::shared_ptr<const PagedPlan> known = find(shape)) return known;
  const std::lock_guard one_at_a_time(lowering_);
  if (std::shared_ptr<const PagedPlan> known = find(shape); known || plans_.size() == kMostPlans) return known;
  auto plan = std::make_shared<const PagedPlan>(*compiler_, layout_, shape);
  const std::lock_guard lock(mutex_);
  return plans_.emplace_back(std::move(plan))->sizes_for(shape) ? plans_.back() : nullptr;
}

}  // namespace lw::state
