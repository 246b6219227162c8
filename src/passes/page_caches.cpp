// A tensor joins a past with new tokens if, at an index within the past, all that it computes is a load of that past.
#include <algorithm>

#include "ir/ops.h"
#include "passes/paging.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::MapBuilder;
using ir::Node;
using ir::Scalar;
using ir::Value;

void need_for_paging(bool holds) {
  if (!holds) throw CannotPage();
}

class Pager {
 public:
  Pager(const ir::Graph& graph, std::span<const CacheTerms> caches)
      : graph_(graph), terms_(caches), rewriter_(graph), b_(rewriter_.builder()), cache_of_(graph.size()) {
    for (size_t cache = 0; cache < caches.size(); ++cache) add_cache(cache);
    for (Value value = 0; value < graph.size(); ++value) {
      if (graph[value].as<ir::Map>() == nullptr) continue;
      for (const Value operand : graph[value].operands) {
        if (cache_of_[operand]) cache_of_[value] = cache_of_[operand];
      }
    }
  }

  PagedGraph run() && {
    const auto rule = [&](Value value) -> std::optional<Value> {
      const Node& node = graph_[value];
      const std::optional<size_t> cache =
          node.as<ir::Attention>() != nullptr ? cache_of_[node.operands[1]] : std::nullopt;
      return cache ? std::optional(attend(node, *cache)) : std::nullopt;
    };
    paged_.graph = std::move(rewriter_).run(rule, [&](std::vector<Value>& outputs) { replace_presents(outputs); });
    paged_.graph = tidied(std::move(paged_.graph), "attend_to_pages");
    return std::move(paged_);
  }

 private:
  const Node& past_of(const CacheTerms::Pair& pair) const { return graph_[graph_.inputs[pair.input]]; }

  void add_cache(size_t cache) {
    const std::vector<CacheTerms::Pair>& pairs = terms_[cache].pairs;
    const Expr tokens = past_of(pairs.at(0)).shape[pairs[0].axis];
    paged_.caches.push_back({tokens});
    tables_.push_back(tokens == 0 ? 0 : b_.input(DType::Int64, {1, b_.add_size(text("pages {}", cache))}));
    for (const CacheTerms::Pair& pair : pairs) {
      need_for_paging(past_of(pair).shape[pair.axis] == tokens);
      if (tokens != 0) cache_of_[graph_.inputs[pair.input]] = cache;
    }
  }

  Scalar compose(MapBuilder& m, Value value, const Dims& index, std::optional<Scalar> mask = {}) {
    const Node& node = graph_[value];
    const auto* map = node.as<ir::Map>();
    if (map == nullptr || !cache_of_[value]) return m.load(rewriter_[value], index, mask);
    need_for_paging(--fuel_ > 0);
    const auto load = [&](int operand, const Dims& at, std::optional<Scalar> where) {
      return compose(m, node.operands[operand], at, where);
    };
    return m.inline_body(map->body, index, load, mask);
  }

  // Where in its token's entry the element at `index` lies. That index has the past's tokens along `axis`.
  Expr position_in_entry(Value value, const Dims& index, int axis, size_t cache) {
    MapBuilder m(b_);
    fuel_ = kMostMaps;
    const ir::Instruction load = m[compose(m, value, index)];
    need_for_paging(load.op == ir::Op::Load && load.args.empty());
    for (const CacheTerms::Pair& pair : terms_[cache].pairs) {
      if (rewriter_[graph_.inputs[pair.input]] != load.target) continue;
      need_for_paging(load.index[pair.axis] == index[axis]);
      return pair.offset +
             flatten_index(ir::with(load.index, pair.axis, 0), ir::with(past_of(pair).shape, pair.axis, 1));
    }
    throw CannotPage();
  }

  // What follows the past along `axis`.
  Value new_tokens(Value value, int axis, size_t cache) {
    const Expr& past = paged_.caches[cache].tokens;
    const Dims& shape = graph_[value].shape;
    const Expr count = shape[axis] - past;
    need_for_paging(!mentions(count, past) && provably_non_negative(count));
    fuel_ = kMostMaps;
    return b_.map(ir::with(shape, axis, count), [&](MapBuilder& m, const Dims& index) {
      return compose(m, value, ir::with(index, axis, index[axis] + past));
    });
  }

  // Kernels load 16 bytes at a time.
  ir::Past::Place place_of(Value operand, int head_axis, size_t cache) {
    const Dims index = ir::loop_index(ir::with(graph_[operand].shape, 2, paged_.caches[cache].tokens));
    const Expr position = position_in_entry(operand, index, 2, cache);
    const auto start_of = [&](int64_t head) {
      return substitute_variables(position, ir::with(Dims(4), head_axis, head)).constant_term();
    };
    const ir::Past::Place place{start_of(0), start_of(1) - start_of(0)};
    const auto unit = static_cast<int64_t>(16 / size_of(graph_[operand].dtype));
    need_for_paging(position == index[head_axis] * place.pitch + index[3] + place.offset && place.pitch >= 0 &&
                    place.offset % unit == 0 && place.pitch % unit == 0 && terms_[cache].entry % unit == 0);
    return place;
  }

  Value attend(const Node& node, size_t cache) {
    // Exporters that use batched matmuls have the heads on the batch's axis.
    const int head_axis = node.shape[0] == 1 ? 1 : 0;
    need_for_paging(node.shape[1 - head_axis] == 1);
    const std::vector<int> order{1 - head_axis, head_axis, 2, 3};
    const Value keys = node.operands[1];
    const Value values = node.operands[2];
    std::vector<Value> operands{rewriter_[node.operands[0]], new_tokens(keys, 2, cache), new_tokens(values, 2, cache)};
    for (Value& operand : operands) operand = ir::transpose(b_, operand, order);

    ir::Attention attention = *node.as<ir::Attention>();
    attention.past = {paged_.caches[cache].tokens, terms_[cache].page_tokens, terms_[cache].entry,
                      place_of(keys, head_axis, cache), place_of(values, head_axis, cache)};
    const Dims scores = score_shape(graph_, node);
    Dims index = ir::loop_index(Dims{1, scores[head_axis], scores[2], scores[3]});
    std::swap(index[1], index[head_axis]);
    MapBuilder m(b_);
    const auto load = [&](int operand, const Dims& at, std::optional<Scalar> mask) {
      return m.load(rewriter_[node.operands[3 + operand]], at, mask);
    };
    std::vector<Value> extra;
    attention.score = m.finish(m.inline_body(attention.score, index, load), extra);
    operands.insert(operands.end(), extra.begin(), extra.end());
    operands.push_back(tables_[cache]);
    const Value mixed =
        b_.add(std::move(attention), std::move(operands), node.dtype, {1, scores[head_axis], scores[2], node.shape[3]});
    return ir::transpose(b_, mixed, order);
  }

  // [tokens, its part of an entry]
  Value entries_of(const CacheTerms::Pair& pair, Value present, size_t cache) {
    const Node& past = past_of(pair);
    const Dims part = ir::with(past.shape, pair.axis, 1);
    need_for_paging(graph_[present].dtype == past.dtype && graph_[present].rank() == past.rank() &&
                    ir::with(graph_[present].shape, pair.axis, 1) == part);
    if (const Dims index = ir::loop_index(past.shape); paged_.caches[cache].tokens != 0) {
      need_for_paging(position_in_entry(present, index, pair.axis, cache) ==
                      pair.offset + flatten_index(ir::with(index, pair.axis, 0), part));
    }
    const Value fresh = new_tokens(present, pair.axis, cache);
    return b_.map({b_.shape(fresh)[pair.axis], product(part)}, [&](MapBuilder& m, const Dims& index) {
      return m.load(fresh, ir::with(unflatten_index(index[1], part), pair.axis, index[0]));
    });
  }

  // On an axis of their own, no index into a part can seem to reach the columns beside it in a merged projection.
  Value side_by_side(std::vector<Value> parts) {
    const Dims shape = b_.shape(parts[0]);
    if (!std::ranges::all_of(parts, [&](Value part) { return b_.shape(part) == shape; }))
      return ir::concat(b_, parts, 1);
    for (Value& part : parts) part = ir::reshape(b_, part, {shape[0], 1, shape[1]});
    return ir::reshape(b_, ir::concat(b_, parts, 1), {shape[0], shape[1] * std::ssize(parts)});
  }

  void replace_presents(std::vector<Value>& outputs) {
    constexpr Value kReplaced = -1;
    for (size_t cache = 0; cache < terms_.size(); ++cache) {
      std::vector<Value> parts;
      for (const CacheTerms::Pair& pair : terms_[cache].pairs) {
        if (!pair.output) continue;
        b_.set_origin(graph_[graph_.outputs[*pair.output]].origin);
        parts.push_back(entries_of(pair, graph_.outputs[*pair.output], cache));
        need_for_paging(b_.shape(parts.back())[0] == b_.shape(parts[0])[0]);
        outputs[*pair.output] = kReplaced;
      }
      if (parts.empty()) continue;
      paged_.caches[cache].growth = b_.shape(parts[0])[0];
      outputs.push_back(side_by_side(std::move(parts)));
    }
    std::erase(outputs, kReplaced);
  }

  static constexpr int kMostMaps = 100;

  const ir::Graph& graph_;
  const std::span<const CacheTerms> terms_;
  Rewriter rewriter_;
  ir::Builder& b_;
  std::vector<std::optional<size_t>> cache_of_;  // for a past, and for the maps that follow from one
  std::vector<Value> tables_;                    // by cache
  PagedGraph paged_;
  int fuel_ = 0;
};

}  // namespace

PagedGraph attend_to_pages(const ir::Graph& graph, std::span<const CacheTerms> caches) {
  need_for_paging(!graph.random_key);
  return Pager(graph, caches).run();
}

std::optional<PagedGraph> page_caches(const ir::Graph& graph, std::span<const CacheTerms> caches) {
  try {
    PagedGraph paged = attend_to_pages(graph, caches);
    const auto& [past, growth] = paged.caches.at(0);
    const ir::Atom* tokens = growth.as_atom();
    if (tokens != nullptr && tokens->kind == ir::AtomKind::Size && is_causal(paged.graph, past, growth))
      paged.causal_size = tokens->id;
    read_lengths_from_tables(paged, caches);
    need_for_paging(find_obstacle_to_stacking(paged.graph).empty());
    return paged;
  } catch (const CannotPage&) {
    return std::nullopt;
  }
}

}  // namespace lw::passes
