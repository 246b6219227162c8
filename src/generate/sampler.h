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

  bool is_empty() const { return words_.empty(); }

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

// The draw depends on the seed, on `step` and on the logits alone.
struct Choice {
  Logits logits;
  const Sampling& sampling;
  int64_t step = 0;
};

struct Candidate {
  int64_t token = 0;
  float score = 0;
};

// Safe from any thread.
class Sampler {
 public:
  Sampler(const model::Engine& engine, const QueueOptions& options) : engine_(engine.for_plans()), options_(options) {}

  int64_t choose(const Choice& choice);

  // In as few batches as can be. Nothing for one that is absent, or fails.
  std::vector<std::optional<int64_t>> choose_together(std::span<const std::optional<Choice>> choices);

  // The likeliest tokens in order, with the logarithms of their probabilities.
  std::vector<Candidate> best(const Logits& logits, const Sampling& sampling, int64_t count);

 private:
  enum class Way : uint8_t { Likeliest, Draw, Best };

  struct Kind {
    Way way = Way::Likeliest;
    DType dtype = DType::Float32;
    int64_t vocabulary = 0;
    int64_t sorted = 0;         // so many of the likeliest are looked at; 0 for all, unsorted
    bool is_penalised = false;  // else its requests are spared two sets of tokens

    auto operator<=>(const Kind&) const = default;
  };

  static Kind kind_of(const Choice& choice);
  static Request request_for(const Kind& kind, const Choice& choice);
  std::shared_ptr<ModelQueue> queue_for(const Kind& kind);
  std::vector<Candidate> run(const Kind& kind, const Choice& choice);

  const model::Engine engine_;
  const QueueOptions options_;
  model::PlanLoader loader_{model::PlanLoader::Constants::Stay};
  std::mutex mutex_;  // guards stages_
  std::map<Kind, std::shared_ptr<const model::LoadedStage>> stages_;
};

}  // namespace lw::generate
