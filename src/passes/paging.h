// Finds "join past and new, then attend" by what it computes, and leaves the past in its pages.
#pragma once

#include <algorithm>
#include <optional>

#include "ir/graph.h"

namespace lw::passes {

// Tensors that have the same tokens along one axis each. A token's entry holds its part of them all, each row-major.
struct CacheTerms {
  struct Pair {
    size_t input = 0;              // of the graph
    std::optional<size_t> output;  // the input with new tokens at its end. All pairs have one, or none
    int axis = 0;
    int64_t offset = 0;  // in an entry, in elements
  };

  std::vector<Pair> pairs;
  int64_t entry = 0;
  int64_t page_tokens = 0;
};

// Its inputs are a table, as ir::Past defines it, for each cache that has tokens, and then `inputs`. Its outputs are
// those that no cache has, and then the [tokens, entry] that each cache with outputs gains.
struct PagedGraph {
  struct Cache {
    ir::Expr tokens;  // that it has: a size of the original graph, or 0
    ir::Expr growth;
  };

  ir::Graph graph;
  std::vector<Cache> caches;
  std::vector<size_t> inputs;  // of the original graph

  // The size that counts the new tokens, if they can be taken in several runs with the same results.
  std::optional<int> causal_size;
};

// For a graph of one sequence whose attention is optimised. The result has no requirements, and serves any lengths that
// its tables can hold, so that its requests can be stacked. Nothing where anything but attention reads a past.
std::optional<PagedGraph> page_caches(const ir::Graph& graph, std::span<const CacheTerms> caches);

// The steps of that.

struct CannotPage : std::exception {};

// The sizes still count each past's tokens, and the inputs that had them are still there.
PagedGraph attend_to_pages(const ir::Graph& graph, std::span<const CacheTerms> caches);

// Whether each new token's results depend on its position and on earlier tokens, and on nothing else of how they come.
bool is_causal(const ir::Graph& graph, const ir::Expr& past, const ir::Expr& tokens);

// Formulas read each past's length from its table, and shapes have room for as many tokens as that could hold.
void read_lengths_from_tables(PagedGraph& paged, std::span<const CacheTerms> caches);

// Whether `e` has `size` in it.
inline bool mentions(const ir::Expr& e, const ir::Expr& size) {
  const ir::Atom* wanted = size.as_atom();
  return wanted != nullptr && e.contains([&](const ir::Atom& atom) { return same_atom(atom, *wanted); });
}

inline bool mentions(std::span<const ir::Expr> dims, const ir::Expr& size) {
  return std::ranges::any_of(dims, [&](const ir::Expr& e) { return mentions(e, size); });
}

}  // namespace lw::passes
