#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/bench/job.h"
#include "cli/dims.h"

namespace lw::cli {

// The requests that bench sends to one model. Safe from any thread.
class Workload {
 public:
  // `given` has, for each input, any number of tensors of one shape, which requests take in turn. Throws where a shape
  // cannot be told.
  Workload(Signature signature, std::vector<Tensors> given, const Dims& dims);

  const Signature& signature() const { return signature_; }

  // Whether some size is drawn from a range.
  bool varies() const { return varies_; }

  // Each number gives other values, and draws its own sizes.
  Tensors request(uint64_t number) const;

  // The lowest number that gives the same request. It differs only where every input is given.
  uint64_t first_like(uint64_t number) const;

  // With the lowest size of every range.
  Tensors smallest_request() const;

  // "int64 [1:32, 128]"
  std::string describe(size_t input) const;
  Shape largest_shape(size_t input) const;

  // The items in a request: the first input's first size where the model leaves that free, else 1.
  int64_t items_in(const Tensors& request) const;

 private:
  template <typename Choose>
  Shape shape_of(size_t input, const Choose& choose) const;
  Tensor values_of(size_t input, const Shape& shape, uint64_t number) const;

  Signature signature_;
  std::vector<Tensors> given_;
  std::vector<Dim> dims_;
  std::vector<std::vector<size_t>> axes_;  // for each input and axis, its place in dims_
  bool varies_ = false;
  // Generating a request can take longer than running it. So where sizes vary, an input is a window on its pool.
  std::vector<std::optional<Tensor>> pools_;
};

// One for each of the job's models.
std::vector<Workload> workloads_of(const Job& job);

}  // namespace lw::cli
