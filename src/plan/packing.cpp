#include "plan/packing.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "passes/packing.h"
#include "plan/footprint.h"

namespace lw::plan {
namespace {

// A second copy of more would defeat the one copy of the weights.
constexpr size_t kMostUnsharedBytes = size_t{1} << 20U;

// The sizes that count a request's sequences. Without a proof that its rows are independent, it must have just one.
std::vector<int> find_row_sizes(const Plan& plan) {
  if (plan.batching.kind == Batching::Kind::Rows) return plan.batching.sizes;
  std::vector<int> sizes;
  for (const Port& port : plan.inputs) {
    const ir::Atom* size = port.shape.size() > 1 ? port.shape[0].as_atom() : nullptr;
    if (size != nullptr && std::ranges::count(sizes, size->id) == 0) sizes.push_back(size->id);
  }
  return sizes;
}

int64_t power_of_two(int64_t count, int64_t least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(count, least))));
}

// To whole tiles, and to one of four steps between powers of two.
int64_t rounded_tokens(int64_t tokens) {
  const int64_t step = power_of_two(tokens, 1024) / 8;
  return (tokens + step - 1) / step * step;
}

}  // namespace

void add_packed_plan(Plan& plan, const ir::Graph& graph) {
  std::vector<int> row_sizes = find_row_sizes(plan);
  if (row_sizes.size() == graph.size_names.size() && plan.batching.kind == Batching::Kind::Stacked) row_sizes.clear();
  const auto is_obstacle = [](const ir::Node& node) { return node.as<ir::Conv>() != nullptr || node.is_routine(); };
  if (row_sizes.size() == graph.size_names.size() || graph.random_key || std::ranges::any_of(graph.nodes, is_obstacle))
    return;

  // Without GEMMs, the tables would cost more than a batch saves.
  if (std::ranges::all_of(graph.nodes, [](const ir::Node& node) { return node.main_operand_count() == 0; })) return;

  std::optional<ir::Graph> packed_graph;
  passes::PackingTerms terms;
  try {
    passes::OneSequence lone = passes::for_one_sequence(graph, row_sizes);
    packed_graph = passes::pack_sequences(lone.graph);
    terms = std::move(lone.terms);
  } catch (const Error& error) {
    // These say that the model has no such sequences, or that their indices are too complex.
    if (error.kind() != ErrorKind::InvalidModel && error.kind() != ErrorKind::Unsupported) throw;
  }
  if (!packed_graph) return;
  if (plan.batching.kind == Batching::Kind::Stacked) {
    for (const int id : row_sizes) terms.guards.push_back(equal(ir::Expr::size(id), 1));
  }

  const Signature unnamed{std::vector<TensorInfo>(packed_graph->inputs.size()),
                          std::vector<TensorInfo>(packed_graph->outputs.size())};
  Plan packed = plan_as_it_is(*packed_graph, unnamed, plan.precision);
  if (distinct_weight_bytes({&plan, &packed}) - distinct_weight_bytes({&plan}) > kMostUnsharedBytes) return;
  plan.batching.packing = std::move(terms);
  plan.packed = std::make_shared<Plan>(std::move(packed));
}

bool can_pack(const Plan& plan, const Sizes& sizes) {
  const auto holds = [&](const ir::Expr& guard) { return evaluate(guard, sizes) != 0; };
  return std::ranges::all_of(plan.batching.packing.guards, holds);
}

Sizes packed_sizes(std::span<const int64_t> lengths) {
  const int64_t total = std::reduce(lengths.begin(), lengths.end());
  const int64_t tokens = rounded_tokens(total);
  if (tokens > ir::kLargestCount / 2) fail(ErrorKind::Unsupported, "a batch of {} tokens is too large", total);
  return {tokens, power_of_two(std::ssize(lengths), 16), power_of_two(std::ranges::max(lengths), 256)};
}

std::vector<Tensor> packing_tables(std::span<const int64_t> lengths) {
  const Sizes sizes = packed_sizes(lengths);
  const int64_t count = std::ssize(lengths);
  const int64_t tokens = sizes[0];
  const int64_t sequences = sizes[1];
  std::vector<Tensor> tables{Tensor::allocate(DType::Int32, {2, tokens}),
                             Tensor::allocate(DType::Int32, {2, sequences}),
                             Tensor::allocate(DType::Int32, {sequences + 1})};
  auto* const owners = static_cast<int32_t*>(tables[0].data);
  auto* const positions = owners + tokens;
  auto* const starts = static_cast<int32_t*>(tables[1].data);
  auto* const bounds = static_cast<int32_t*>(tables[2].data);
  bounds[0] = 0;
  for (int32_t i = 0; i < sequences; ++i) {
    const auto length = static_cast<int32_t>(lengths[i % count]);
    starts[i] = bounds[i % count];
    starts[sequences + i] = length;
    bounds[i + 1] = bounds[i] + (i < count ? length : 0);
    std::fill(owners + bounds[i], owners + bounds[i + 1], i);
    std::iota(positions + bounds[i], positions + bounds[i + 1], 0);
  }
  const int64_t total = bounds[sequences];
  for (int64_t token = total; token < tokens; ++token) {
    owners[token] = owners[token - total];
    positions[token] = positions[token - total];
  }
  return tables;
}

}  // namespace lw::plan
