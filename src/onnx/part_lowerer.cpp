#include "onnx/part_lowerer.h"

#include <algorithm>

namespace lw::onnx {
namespace {

// Stands for every size while there is no request, to find out whether fixing the sizes would help.
constexpr int64_t kTrialSize = 64;

// A 0 is a size like any other here, and a variant for each would multiply. In Reshape it has a meaning of its own, and
// among several bounds it is most often a constant, which makes for simpler kernels.
int64_t least_free_size(const Node& node, const Tensor& given) {
  const auto is = [&](std::string_view name) { return is_standard(node, name); };
  const bool is_lone_bound = given.count() == 1 && (is("Slice") || is("Range"));
  return is_lone_bound || is("ConstantOfShape") || is("Expand") || is("Tile") ? 0 : 1;
}

}  // namespace

PartLowerer::PartLowerer(const Model& model, const Block& block, const NodeSet& nodes, const Frontier& frontier,
                         const Sample* sample, const Options& options)
    : Lowerer(model),
      block_(block),
      frontier_(frontier),
      sample_(sample),
      options_(options),
      scope_{.opsets = &model.document->opsets},
      specialiser_(builder(), sample) {
  specialiser_.guards().ties = frontier.ties;
  if (block.all_nodes().size() >= kLeastNodesOfALargeGraph)
    builder().set_size_guard([this](const ir::Expr& condition) { return specialiser_.assume(condition); });
  bind_frontier(nodes);
  for (const size_t node : nodes) {
    for (const std::string_view name : block.reads(node)) {
      const StoredTensor* stored = block.initializer(name);
      if (stored != nullptr && !scope_.names.contains(name)) scope_.names[name] = bind_initializer(*stored);
    }
  }
}

ir::Expr PartLowerer::to_expr(Dim dim, const std::string& name) {
  if (!dim.is_symbol) return dim.number;
  for (const Tie& tie : frontier_.ties) {
    if (tie.symbol != dim.number) continue;
    if (tie.is_one) return 1;
    dim.number = tie.other;
  }
  std::vector<size_t>& symbols = specialiser_.guards().symbols;
  const auto id = std::ranges::find(symbols, dim.number) - symbols.begin();
  if (id == std::ssize(symbols)) {
    symbols.push_back(dim.number);
    const ir::Expr size =
        specialiser_.add_size(frontier_.size_names.empty() ? name : printable(frontier_.size_names[dim.number]),
                              sample_ == nullptr ? kTrialSize : sample_->sizes[dim.number]);
    symbols_.emplace_back(size, dim.number);
  }
  return ir::Expr::size(static_cast<int>(id));
}

void PartLowerer::bind_frontier(const NodeSet& nodes) {
  const auto to_exprs = [&](const std::vector<Dim>& dims, const std::string& name) {
    ir::Dims exprs;
    for (const Dim& dim : dims) exprs.push_back(to_expr(dim, text("{}[{}]", name, exprs.size())));
    return exprs;
  };
  const Names names = block_.free_names(nodes);
  const NameSet read(names.begin(), names.end());
  ir::Dims in_shapes;
  for (size_t i = 0; i < frontier_.names.size(); ++i) {
    const std::string_view name = frontier_.names[i];
    const ValueType& type = frontier_.types[i];
    for (const auto* dims : {&type.shape, &type.contents}) {
      for (const Dim& dim : dims->value_or(std::vector<Dim>()))
        next_symbol_ = std::max(next_symbol_, dim.is_symbol ? dim.number + 1 : 0);
    }
    if (!frontier_.is_start && !read.contains(name)) continue;
    Binding& binding = scope_.names[name];
    if (const auto formula = frontier_.formulas.find(i); formula != frontier_.formulas.end()) {
      builder().set_origin(text("input {}", quote(name)));
      binding.value = formula->second(builder(), [&](Dim dim) { return to_expr(dim, printable(name)); });
      continue;
    }
    if (!type.foreign.empty()) binding.refusal = text("{} is of a type that only ONNX Runtime has", quote(name));
    if (type.shape) binding.refusal = refuse_rank(name, type.shape->size());
    if (!type.shape || !binding.refusal.empty()) continue;
    builder().set_origin(frontier_.is_start ? text("input {}", quote(name)) : printable(name));
    const ir::Dims shape = to_exprs(*type.shape, printable(name) + ".shape");
    if (type.contents) {
      binding.value = known_value(builder(), type.dtype, to_exprs(*type.contents, printable(name)), shape);
      continue;
    }
    positions_[binding.value.emplace(builder().input(type.dtype, shape))] = i;
    part_.sources.push_back({i});
    part_.signature.inputs.push_back({std::string(name), type.dtype});
    in_shapes.insert(in_shapes.end(), shape.begin(), shape.end());
  }
  bring_in_sizes(0, in_shapes);
}

// A plan learns its sizes from the shapes of its inputs.
void PartLowerer::bring_in_sizes(size_t first, const ir::Dims& in_shapes) {
  for (size_t id = first; id < specialiser_.size_count(); ++id) {
    const ir::Expr size = ir::Expr::size(static_cast<int>(id));
    if (std::ranges::count(in_shapes, size) > 0) continue;
    builder().input(DType::Float32, {0, size});
    part_.sources.push_back({id, true});
    part_.signature.inputs.push_back({text("size {}", id), DType::Float32});
  }
}

PartLowerer::Outcome PartLowerer::lower(size_t node) {
  const Node& source = block_[node];
  for (const std::string_view name : source.outputs) scope_.names[name] = {};
  refusals() = {};
  wants_request_ = is_steered_ = has_fixed_sizes_ = false;
  for (const std::string_view name : block_.reads(node)) {
    const Binding input = find(name);
    if (input.count) refusals().add(source, input.refusal);
    if (input.count || (!input.value && input.refusal.empty())) return Outcome::Waits;
    if (input.has_fixed_sizes && options_.stops_after_fixed_sizes) return Outcome::Waits;
  }

  Bindings results = try_node(source, scope_);
  if (const std::string fault = take_first_fault(); !fault.empty()) {
    if (fault_.empty()) fault_ = text("{}: {}", model().name, fault);
    const std::string prefix = describe(source) + ": ";
    refusals().add(source, fault.substr(fault.starts_with(prefix) ? prefix.size() : 0));
    return Outcome::Refused;
  }
  results.resize(source.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const bool is_lacking =
        !results[i].value && !results[i].refusal.empty() && !(results[i].narrow && block_.is_constant(node));
    if (is_lacking && block_.is_read(source.outputs[i])) refusals().add(source, results[i].refusal);
  }
  if (wants_request_) return Outcome::WantsRequest;
  if (!refusals().is_empty()) return is_steered_ ? Outcome::Steered : Outcome::Refused;
  for (size_t i = 0; i < results.size(); ++i) {
    results[i].has_fixed_sizes = has_fixed_sizes_;
    scope_.names[source.outputs[i]] = std::move(results[i]);
  }
  return Outcome::Lowered;
}

// A lowering refuses where it would have to branch on a size. The first axis is fixed last, since batches need it free.
Bindings PartLowerer::apply(const Node& node, const Inputs& inputs, const Attempt& attempt) {
  Inputs current = inputs;
  for (int first_axis = 1;; --first_axis) {
    const bool is_trial = sample_ == nullptr && first_axis < 1;
    try {
      Bindings results = apply_with_contents(node, current, attempt);
      if (!is_trial) {
        has_fixed_sizes_ = has_fixed_sizes_ || first_axis < 1;
        if (options_.finds_ties && !results.empty() && results[0].value)
          look_for_tie(builder().shape(*results[0].value));
        return results;
      }
    } catch (const UnknownContents&) {
      throw;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Unsupported && first_axis >= 0) {
        for (std::optional<ir::Value>& input : current) {
          if (input) input = specialiser_.fix(*input, first_axis);
        }
        continue;
      }
      if (error.kind() == ErrorKind::Unsupported || !is_trial) throw;
    }
    wants_request_ = true;
    refusals().add(node, "it is compiled for the sizes of its inputs");
    return {};
  }
}

void PartLowerer::look_for_tie(const ir::Dims& shape) {
  const std::vector<size_t>& symbols = specialiser_.guards().symbols;
  const auto symbol_of = [&](const ir::Expr& size) {
    const ir::Atom* atom = size.as_atom();
    const bool is_given = atom != nullptr && atom->kind == ir::AtomKind::Size && atom->id < std::ssize(symbols);
    return is_given ? static_cast<int64_t>(symbols[atom->id]) : -1;
  };
  for (const ir::Expr& size : shape) {
    const ir::Atom* both = size.as_atom();
    if (both == nullptr || both->kind != ir::AtomKind::Broadcast) continue;
    const auto [first, second] = std::minmax({symbol_of(both->args[0]), symbol_of(both->args[1])});
    if (first < 0) continue;
    for (const Tie& tie : {Tie{second, first}, Tie{second, first, true}, Tie{first, second, true}}) {
      if (sample_ == nullptr || tie.holds(sample_->sizes)) throw NewTie(tie);
    }
  }
}

Bindings PartLowerer::apply_with_contents(const Node& node, Inputs& inputs, const Attempt& attempt) {
  while (true) {
    try {
      return attempt(inputs);
    } catch (const UnknownContents& unknown) {
      std::optional<ir::Value>& input = inputs[unknown.position];
      input = reveal(node, input.value_or(0));
      if (!input) throw;
    }
  }
}

std::optional<ir::Value> PartLowerer::reveal(const Node& node, ir::Value value) {
  if (specialiser_.depends_on_sizes(value)) {
    if (sample_ != nullptr) return specialiser_.fix(value, 0);
    wants_request_ = true;
    return std::nullopt;
  }
  if (const std::optional<ir::Value> exact = specialiser_.fix_pinned(value)) return exact;
  // The host takes a branch on data, so that what follows it is compiled only once.
  const auto position = positions_.find(value);
  if (position == positions_.end() || is_control(node)) {
    is_steered_ = true;
    return std::nullopt;
  }
  const std::optional<Tensor> given = sample_ == nullptr ? std::nullopt : sample_->contents(position->second);
  if (!given) {
    wants_request_ = true;
    return std::nullopt;
  }
  const size_t first_new = specialiser_.size_count();
  const std::optional<ir::Value> pinned =
      specialiser_.pin(value, position->second, *given, least_free_size(node, *given));
  bring_in_sizes(first_new, {});
  return pinned;
}

}  // namespace lw::onnx
