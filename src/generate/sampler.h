// Chooses tokens from logits where they lie. Callers who choose in the same way share a batch.
#pragma once

#include <map>

#include "model/engine.h"
#include "model/plan_loader.h"

namespace lw::generate {

// A set of tokens, which ignores those beyond the vocabulary.
class TokenSet {
 public:
  void add(int64_t token);
  void add(std::span<const int64_t> tokens);

  // A bit for each token.
  Tensor bits(int64_t vocabulary) const;

 private:
  std::vector<uint32_t> words_;
};

struct Sampling {
  double temperature = 0;  // 0 takes the likeliest token
  int64_t top_k = 0;       // 0 for all
  double top_p = 1;
  double repetition_penalty = 1;
  uint64_t seed = 0;
};

// One step's logits, and what changes them.
struct Logits {
  Tensor values;  // [vocabulary]
  const TokenSet& seen;
  const TokenSet& suppressed;
};

struct Candidate {
  int64_t token = 0;
  float score = 0;
};

// Safe from any thread.
class Sampler {
 public:
  Sampler(const model::Engine& engine, const QueueOptions& options) : engine_(engine.for_plans()), options_(options) {}

  // The draw depends on the seed, on `step` and on the logits alone.
  int64_t choose(const Logits& logits, const Sampling& sampling, int64_t step);

  // The likeliest tokens in order, with the logarithms of their probabilities.
  std::vector<Candidate> best(const Logits& logits, const Sampling& sampling, int64_t count);

 private:
  enum class Way : uint8_t { Likeliest, Draw, Best };

  struct Kind {
    Way way = Way::Likeliest;
    DType dtype = DType::Float32;
    int64_t vocabulary = 0;
    int64_t sorted = 0;  // so many of the likeliest are looked at; 0 for all, unsorted

    auto operator<=>(const Kind&) const = default;
  };

  std::shared_ptr<const model::LoadedStage> stage_for(const Kind& kind);
  std::vector<Candidate> run(Way way, int64_t sorted, const Logits& logits, const Sampling& sampling, int64_t step);

  const model::Engine engine_;
  const QueueOptions options_;
  model::PlanLoader loader_{model::PlanLoader::Constants::Stay};
  std::mutex mutex_;  // guards stages_
  std::map<Kind, std::shared_ptr<const model::LoadedStage>> stages_;
};

}  // namespace lw::generate
