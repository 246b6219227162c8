// A routine's buffers, at one request's sizes.
#pragma once

#include <cstring>

#include "base/tensor.h"
#include "ir/arithmetic.h"
#include "ir/routines.h"

namespace lw::reference {

struct Operands {
  DType type;  // of the first
  std::vector<const void*> data;
  std::vector<Shape> shapes;
  void* output;
  Shape shape;

  const int32_t* positions(size_t operand) const { return static_cast<const int32_t*>(data[operand]); }

  // These two are for a routine whose operands and result are floats of one type.
  std::vector<double> reals(size_t operand, int64_t first, int64_t count) const {
    std::vector<double> numbers(count);
    for (int64_t i = 0; i < count; ++i) numbers[i] = ir::load_element(data[operand], type, first + i).real;
    return numbers;
  }

  void store(std::span<const double> numbers, int64_t first) const {
    for (const double number : numbers)
      ir::store_elements(std::array{ir::number_of(number, type)}, output, type, first++);
  }
};

void run(const ir::Recurrence& recurrence, const Operands& in);
void run(const ir::Fourier& fourier, const Operands& in);

}  // namespace lw::reference
