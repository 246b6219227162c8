#include "plan/packing.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "passes/passes.h"
#include "passes/ragged_axes.h"
#include "plan/concurrency.h"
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

int64_t rounded_up(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

int64_t length_on(const passes::RaggedAxis& axis, int64_t length) { return evaluate(axis.length, {&length, 1}); }

// Where the sequences of a batch lie on one ragged axis.
class RaggedLayout {
 public:
  RaggedLayout(const passes::RaggedAxis& axis, std::span<const int64_t> lengths) : spare_(axis.spare) {
    for (const int64_t length : lengths) bounds_.push_back(bounds_.back() + length_on(axis, length) + spare_);
  }

  int64_t tokens() const { return bounds_.back(); }

  int64_t longest() const {
    int64_t most = 0;
    for (int64_t i = 0; i < count(); ++i) most = std::max(most, bounds_[i + 1] - bounds_[i]);
    return most;
  }

  Tensor token_table(int64_t size) const {
    Tensor table = Tensor::allocate(DType::Int32, {2, size});
    auto* const owners = static_cast<int32_t*>(table.data);
    auto* const positions = owners + size;
    for (int32_t i = 0; i < count(); ++i) {
      std::fill(owners + bounds_[i], owners + bounds_[i + 1], i);
      std::iota(positions + bounds_[i], positions + bounds_[i + 1], 0);
    }
    for (int64_t token = tokens(); token < size; ++token) {
      owners[token] = owners[token - tokens()];
      positions[token] = positions[token - tokens()];
    }
    return table;
  }

  Tensor sequence_table(int64_t size) const {
    Tensor table = Tensor::allocate(DType::Int32, {3, size});
    auto* const entries = static_cast<int32_t*>(table.data);
    for (int64_t i = 0; i < size; ++i) {
      const int64_t real = i % count();
      entries[i] = static_cast<int32_t>(bounds_[real]);
      entries[size + i] = static_cast<int32_t>(bounds_[real + 1] - bounds_[real] - spare_);
      entries[2 * size + i] = static_cast<int32_t>(real);
    }
    return table;
  }

  Tensor bounds_table(int64_t sequences) const {
    Tensor table = Tensor::allocate(DType::Int32, {sequences + 1});
    for (int64_t i = 0; i <= sequences; ++i)
      static_cast<int32_t*>(table.data)[i] = static_cast<int32_t>(bounds_[std::min(i, count())]);
    return table;
  }

 private:
  int64_t count() const { return std::ssize(bounds_) - 1; }

  int64_t spare_;
  std::vector<int64_t> bounds_{0};
};

// A picture of two free sizes is no sequence, and finding that out by trying takes long.
bool is_for_pictures(const ir::Graph& graph) {
  const auto first =
      std::ranges::find_if(graph.nodes, [](const ir::Node& node) { return node.as<ir::Conv>() != nullptr; });
  return first != graph.nodes.end() && !first->shape[1].constant() && !first->shape[2].constant();
}

// With several lanes busy, a launch hides behind the others' work but for this.
double estimate_microseconds(const Plan& plan, const Sizes& sizes) {
  constexpr double kLaunch = 1;
  std::vector<size_t> bytes(plan.buffers.size());
  for (BufferId id = 0; id < std::ssize(bytes); ++id) bytes[id] = plan.bytes_of(id, sizes);
  double total = 0;
  for (const double work : estimate_work(plan, sizes, bytes)) total += kLaunch + work;
  return total;
}

// A long clip fills the GPU by itself, and then the copies around its convolutions cost more than a batch saves.
std::optional<int64_t> find_length_too_long(const Plan& plan, const Plan& packed, const std::vector<int>& row_sizes) {
  constexpr int64_t kRequests = 8;
  constexpr int64_t kLongest = int64_t{1} << 20U;
  for (int64_t length = 16; length <= kLongest; length *= 2) {
    Sizes own(plan.size_names.size(), length);
    for (const int id : row_sizes) own[id] = 1;
    for (const int id : plan.batching.sizes) own[id] = 1;
    if (!can_pack(plan, own)) continue;
    Sizes all;
    try {
      all = packed_sizes(plan.batching.packing, std::vector(kRequests, length));
    } catch (const Error&) {
      return length;  // too many tokens to count
    }
    if (estimate_microseconds(packed, all) > kRequests * estimate_microseconds(plan, own)) return length;
  }
  return std::nullopt;
}

}  // namespace

void add_packed_plan(Plan& plan, const ir::Graph& graph) {
  std::vector<int> row_sizes = find_row_sizes(plan);
  if (row_sizes.size() == graph.size_names.size() && plan.batching.kind == Batching::Kind::Stacked) row_sizes.clear();
  if (row_sizes.size() == graph.size_names.size() || graph.random_key || is_for_pictures(graph)) return;
  // Without GEMMs, the tables would cost more than a batch saves.
  if (std::ranges::all_of(graph.nodes, [](const ir::Node& node) { return node.main_operand_count() == 0; })) return;

  std::optional<passes::SequenceGraph> sequences;
  try {
    sequences = passes::pack_sequences(passes::for_one_sequence(graph, row_sizes));
  } catch (const Error& error) {
    // These say that the model has no such sequences, or that their indices are too complex.
    if (error.kind() != ErrorKind::InvalidModel && error.kind() != ErrorKind::Unsupported) throw;
  }
  if (!sequences) return;
  auto& [packed_graph, terms] = *sequences;
  if (plan.batching.kind == Batching::Kind::Stacked) {
    for (const int id : row_sizes) terms.guards.push_back(equal(ir::Expr::size(id), 1));
  }

  const Signature unnamed{std::vector<TensorInfo>(packed_graph.inputs.size()),
                          std::vector<TensorInfo>(packed_graph.outputs.size())};
  Plan packed = plan_as_it_is(passes::for_tensor_cores(packed_graph, plan.precision), unnamed, plan.precision);
  if (distinct_weight_bytes({&plan, &packed}) - distinct_weight_bytes({&plan}) > kMostUnsharedBytes) return;
  passes::PackingTerms& kept = plan.batching.packing = std::move(terms);
  const auto is_convolution = [](const ir::Node& node) { return node.as<ir::Conv>() != nullptr; };
  if (std::ranges::any_of(graph.nodes, is_convolution)) {
    if (const std::optional<int64_t> limit = find_length_too_long(plan, packed, row_sizes))
      kept.guards.push_back(less(kept.length, *limit));
  }
  plan.packed = std::make_shared<Plan>(std::move(packed));
}

bool can_pack(const Plan& plan, const Sizes& sizes) {
  const auto holds = [&](const ir::Expr& guard) { return evaluate(guard, sizes) != 0; };
  return std::ranges::all_of(plan.batching.packing.guards, holds);
}

Sizes packed_sizes(const passes::PackingTerms& terms, std::span<const int64_t> lengths) {
  constexpr int64_t kBlock = passes::RaggedAxes::kBlock;
  // Padded pairs make rounding costly, and are worth more shapes.
  const int64_t sequences = power_of_two(std::ssize(lengths), terms.pads_pairs ? 2 : 16);
  const int64_t most = std::ranges::max(lengths);
  const int64_t longest = rounded_up(most, power_of_two(most, 4 * kBlock) / (terms.pads_pairs ? 4 : 1));
  // To whole tiles, and to one of four steps between powers of two.
  const int64_t total = std::reduce(lengths.begin(), lengths.end());
  const int64_t tokens = rounded_up(total, power_of_two(total, 1024) / 8);

  // The other axes get what any batch of those sizes is likely to need, or each would multiply the shapes.
  Sizes sizes{sequences, tokens, longest / kBlock};
  for (const passes::RaggedAxis& axis : std::span(terms.axes).subspan(1)) {
    const RaggedLayout layout(axis, lengths);
    const int64_t as_one = length_on(axis, tokens) + axis.spare;
    const int64_t as_many = sequences * (length_on(axis, tokens / sequences + 1) + 1 + axis.spare);
    sizes.push_back(rounded_up(std::max({layout.tokens(), as_one, as_many}), kBlock));
    sizes.push_back(rounded_up(std::max(layout.longest(), length_on(axis, longest) + axis.spare), kBlock) / kBlock);
  }
  if (std::ranges::max(sizes) > ir::kLargestCount / 2)
    fail(ErrorKind::Unsupported, "a batch of {} tokens is too large", total);
  return sizes;
}

std::vector<Tensor> packing_tables(const passes::PackingTerms& terms, std::span<const int64_t> lengths,
                                   const Sizes& sizes) {
  using Kind = passes::PackingTable::Kind;
  const int64_t sequences = evaluate(passes::RaggedAxes::sequences(), sizes);
  std::vector<Tensor> tables;
  tables.reserve(terms.tables.size());
  for (const auto& [kind, axis] : terms.tables) {
    const RaggedLayout layout(terms.axes[axis], lengths);
    if (kind == Kind::Tokens) {
      tables.push_back(layout.token_table(evaluate(passes::RaggedAxes::tokens(axis), sizes)));
    } else {
      tables.push_back(kind == Kind::Sequences ? layout.sequence_table(sequences) : layout.bounds_table(sequences));
    }
  }
  return tables;
}

}  // namespace lw::plan
