// The device memory that some models need in one runtime, by the figures that the devices charge.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lw::cli {

// In bytes, for the model's largest request.
struct ModelNeed {
  std::string path;
  std::vector<Tensor> inputs;         // without data
  std::vector<std::string> names;     // of the inputs
  std::optional<size_t> shares_with;  // the earlier model that has the same weights
  size_t weights = 0;                 // that no earlier model has
  size_t whole_arena = 0;
  size_t least_arena = 0;
  size_t token_state = 0;    // what a session holds for each of its tokens
  size_t encoded_state = 0;  // and for each of an encoder's
  bool is_exact = true;      // otherwise sizes depend on data
};

// A budget, and what it holds.
struct Breakdown {
  size_t total = 0;
  size_t weights = 0;
  size_t arenas = 0;  // what is left for them
  size_t reserve = 0;
};

// What a budget does with a model's largest request.
struct Service {
  size_t at_once = 0;  // 0 where it is refused
  bool is_split = false;
};

struct Needs {
  std::vector<ModelNeed> models;

  Breakdown within(size_t budget) const;

  // The least budgets, in whole MiB, that serve every largest request: at all, and in one piece.
  Breakdown minimum() const;
  Breakdown unsplit() const;

  Service service(const ModelNeed& model, size_t budget) const;
  bool fits(size_t budget) const;
};

// For people, and as docs/cli.md describes it.
void print_needs(const Needs& needs, std::optional<size_t> budget);
std::string to_json(const Needs& needs, const std::string& precision, std::optional<size_t> budget);

constexpr size_t kMebibyte = size_t{1} << 20U;
constexpr size_t mebibytes_up(size_t bytes) { return (bytes + kMebibyte - 1) / kMebibyte; }

}  // namespace lw::cli
