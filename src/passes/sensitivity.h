// What rounding a value would harm, judged by what is computed from it.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace lw::passes {

// How a value is used, through any maps and reductions, before a GEMM reads it.
struct Sensitivity {
  bool is_coordinate = false;  // it is cut to a whole number, or becomes an index
  bool is_ranked = false;      // it is sorted, or the position of its largest or smallest element is wanted
  bool is_angle = false;       // of a sine, cosine or tangent
  bool is_spectrum = false;    // its square is added to another, as a complex number's parts are
  bool is_divisor = false;     // or the argument of a logarithm or a root
  bool is_normalised = false;  // a statistic of it is a divisor, as in a norm or a softmax
  bool is_activation = false;  // it also reaches a GEMM in none of these ways, as the input of x + sin(x) does

  Sensitivity& operator|=(const Sensitivity& other);
};

// For each value. `is_half_operand` is empty, or says which values are stored in 16 bits for a GEMM's sake. A
// branch that is added to one of those has nothing to gain from being wider on its way to a norm.
std::vector<Sensitivity> find_sensitivities(const ir::Graph& graph, const std::vector<bool>& is_half_operand = {});

}  // namespace lw::passes
