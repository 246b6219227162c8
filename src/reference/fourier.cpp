// ir::Fourier, by recursion and in float64.
#include <complex>

#include "reference/routine_operands.h"

namespace lw::reference {
namespace {

using Signal = std::vector<std::complex<double>>;

Signal transform(const Signal& samples, const Signal& turns) {
  const size_t length = samples.size();
  if (length == 1) return samples;
  size_t radix = 2;
  while (length % radix != 0) ++radix;
  Signal bins(length);
  for (size_t phase = 0; phase < radix; ++phase) {
    Signal part(length / radix);
    for (size_t i = 0; i < part.size(); ++i) part[i] = samples[i * radix + phase];
    part = transform(part, turns);
    for (size_t bin = 0; bin < length; ++bin)
      bins[bin] += part[bin % part.size()] * turns[phase * bin % length * (turns.size() / length)];
  }
  return bins;
}

Signal as_signal(const std::vector<double>& numbers, size_t parts, size_t length) {
  Signal signal(length);
  for (size_t i = 0; i < numbers.size(); i += parts) signal[i / parts] = {numbers[i], parts == 2 ? numbers[i + 1] : 0};
  return signal;
}

}  // namespace

void run(const ir::Fourier& /*fourier*/, const Operands& in) {
  const int64_t length = in.shapes[1][0];
  const int64_t parts = in.shapes[0][2];
  const int64_t row_size = in.shapes[0][1] * parts;
  const Signal turns = as_signal(in.reals(1, 0, 2 * length), 2, length);
  for (int64_t row = 0; row < in.shape[0]; ++row) {
    const Signal bins = transform(as_signal(in.reals(0, row * row_size, row_size), parts, length), turns);
    in.store({reinterpret_cast<const double*>(bins.data()), 2 * static_cast<size_t>(in.shape[1])},
             2 * row * in.shape[1]);
  }
}

}  // namespace lw::reference
