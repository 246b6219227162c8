// A draw takes the largest of score plus Gumbel noise, which needs no sum over the vocabulary.
#include "generate/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/ops.h"
#include "ir/ordering.h"
#include "ir/random_bits.h"
#include "passes/passes.h"
#include "plan/plan.h"

namespace lw::generate {
namespace {

using ir::Dims;
using ir::MapBuilder;
using ir::Op;
using ir::Scalar;
using ir::Value;

constexpr int64_t kWordBits = 32;
constexpr double kNever = -std::numeric_limits<double>::infinity();

enum Setting : uint8_t { kTemperature, kTopK, kTopP, kPenalty, kSettings };

int64_t words_for(int64_t tokens) { return (tokens + kWordBits - 1) / kWordBits; }

// Scores with the tokens that they are for. Without those, a score's position is its token.
struct Scores {
  Value values = 0;
  std::optional<Value> tokens;
};

class SamplingGraph {
 public:
  SamplingGraph(DType dtype, int64_t vocabulary, int64_t words)
      : vocabulary_(vocabulary),
        logits_(b_.input(dtype, {vocabulary})),
        seen_(b_.input(DType::UInt32, {words})),
        suppressed_(b_.input(DType::UInt32, {words})),
        settings_(b_.input(DType::Float32, {kSettings})),
        key_(b_.input(DType::UInt64, {2})) {
    b_.set_origin("sampling");
  }

  Signature signature() const {
    return {{{"logits", b_.dtype(logits_)},
             {"seen", DType::UInt32},
             {"suppressed", DType::UInt32},
             {"settings", DType::Float32},
             {"key", DType::UInt64}},
            {{"tokens", DType::Int32}, {"scores", DType::Float32}}};
  }

  Scores logits() { return {ir::cast(b_, logits_, DType::Float32)}; }

  Scores log_probabilities() {
    const Value x = logits().values;
    const Value shifted = ir::binary(b_, Op::Sub, x, ir::reduce(b_, Op::Max, x, {0}));
    const Value total = ir::reduce(b_, Op::Add, ir::unary(b_, Op::Exp, shifted), {0});
    return {ir::binary(b_, Op::Sub, shifted, ir::unary(b_, Op::Log, total))};
  }

  Scores penalised(const Scores& scores) {
    return {b_.map({vocabulary_}, [&](MapBuilder& m, const Dims& token) {
      const auto is_in = [&](Value set) {
        const Scalar bit = cast(m.index(mod(token[0], kWordBits)), DType::UInt32);
        const Scalar word = apply(Op::ShiftRight, m.load(set, {floor_div(token[0], kWordBits)}), bit);
        return apply(Op::Equal, apply(Op::And, word, 1.0), 1.0);
      };
      const Scalar x = m.load(scores.values, token);
      const Scalar penalty = m.load(settings_, {kPenalty});
      const Scalar lowered = select(apply(Op::Less, x, 0.0), x * penalty, x / penalty);
      return select(is_in(suppressed_), constant_like(x, kNever), select(is_in(seen_), lowered, x));
    })};
  }

  Scores sorted(const Scores& scores, int64_t count) {
    const Value tokens = ir::top_positions(b_, scores.values, 0, count, true);
    const auto score_of = [&](MapBuilder& m, const Dims& index) {
      return m.load(scores.values, {ir::position_at(m, tokens, index, vocabulary_)});
    };
    return {b_.map({count}, score_of), tokens};
  }

  // Taking the largest off first keeps a low temperature from overflowing.
  Scores heated(const Scores& scores) {
    const Value largest = ir::reduce(b_, Op::Max, scores.values, {0});
    const auto element = [&](MapBuilder& m, const Dims& index) {
      return (m.load(scores.values, index) - m.load(largest, {0})) / m.load(settings_, {kTemperature});
    };
    return {b_.map(b_.shape(scores.values), element), scores.tokens};
  }

  // Of sorted scores: the first k, and of those the fewest whose probabilities reach p.
  Scores filtered(const Scores& scores) {
    const Dims shape = b_.shape(scores.values);
    const Value first = b_.map(shape, [&](MapBuilder& m, const Dims& index) {
      const Scalar is_kept = apply(Op::Less, cast(m.index(index[0]), DType::Float32), m.load(settings_, {kTopK}));
      return select(is_kept, m.load(scores.values, index), m.constant(kNever, DType::Float32));
    });
    const Value sums = ir::scan(b_, Op::Add, ir::softmax(b_, first, {0}), 0);
    const auto element = [&](MapBuilder& m, const Dims& index) {
      const Scalar before = m.load(sums, {index[0] - 1}, m.condition(less(0, index[0])));
      const Scalar is_cut = apply(Op::LessEqual, m.load(settings_, {kTopP}), before);
      return select(is_cut, m.constant(kNever, DType::Float32), m.load(first, index));
    };
    return {b_.map(shape, element), scores.tokens};
  }

  Scores with_noise(const Scores& scores) {
    // With one more digit, a half step below 1 would round to 1.
    constexpr uint64_t kDigits = 23;
    const auto element = [&](MapBuilder& m, const Dims& index) {
      const Scalar seed = m.load(key_, {0});
      const Scalar step = split_mix(split_mix(seed, word_like(seed, 1)), m.load(key_, {1}));
      const Scalar bits = split_mix(step, cast(token_at(m, scores, index), DType::UInt64));
      const Scalar steps = cast(apply(Op::ShiftRight, bits, word_like(bits, 64 - kDigits)), DType::Float32);
      const Scalar uniform = (steps + 0.5) * (1 / static_cast<double>(uint64_t{1} << kDigits));
      return m.load(scores.values, index) - apply(Op::Log, -apply(Op::Log, uniform));
    };
    return {b_.map(b_.shape(scores.values), element), scores.tokens};
  }

  // The lowest token among equals.
  Scores largest(const Scores& scores) {
    const Value most = ir::reduce(b_, Op::Max, scores.values, {0});
    const Value tokens = b_.map(b_.shape(scores.values), [&](MapBuilder& m, const Dims& index) {
      const Scalar is_largest = apply(Op::Equal, m.load(scores.values, index), m.load(most, {0}));
      return select(is_largest, token_at(m, scores, index), m.index(vocabulary_, DType::Int32));
    });
    return {most, ir::reduce(b_, Op::Min, tokens, {0})};
  }

  ir::Graph finish(const Scores& scores) && { return std::move(b_).finish({scores.tokens.value(), scores.values}); }

 private:
  static Scalar token_at(MapBuilder& m, const Scores& scores, const Dims& index) {
    return scores.tokens ? m.load(*scores.tokens, index) : m.index(index[0], DType::Int32);
  }

  ir::Builder b_;
  const int64_t vocabulary_;
  const Value logits_;
  const Value seen_;
  const Value suppressed_;
  const Value settings_;
  const Value key_;
};

// Few sizes, so that callers meet.
int64_t sorted_for(int64_t wanted, int64_t vocabulary) {
  constexpr uint64_t kFewest = 64;
  return std::min(static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(std::min(wanted, vocabulary), kFewest))),
                  vocabulary);
}

// None if no token can be chosen.
std::vector<Candidate> candidates_in(const Request& done) {
  const std::vector<double> tokens = to_doubles(done.outputs[0].value_or(Tensor()));
  const std::vector<double> scores = to_doubles(done.outputs[1].value_or(Tensor()));
  std::vector<Candidate> candidates(std::isfinite(scores[0]) ? tokens.size() : 0);
  for (size_t i = 0; i < candidates.size(); ++i)
    candidates[i] = {static_cast<int64_t>(tokens[i]), static_cast<float>(scores[i])};
  return candidates;
}

}  // namespace

void TokenSet::add(int64_t token) {
  constexpr int64_t kLargestVocabulary = int64_t{1} << 24U;
  if (token < 0 || token >= kLargestVocabulary) return;
  words_.resize(std::max<size_t>(words_.size(), words_for(token + 1)));
  words_[token / kWordBits] |= 1U << static_cast<unsigned>(token % kWordBits);
}

void TokenSet::add(std::span<const int64_t> tokens) {
  for (const int64_t token : tokens) add(token);
}

Tensor TokenSet::bits(int64_t vocabulary) const {
  std::vector<uint32_t> words(words_for(vocabulary));
  std::copy_n(words_.begin(), std::min(words.size(), words_.size()), words.begin());
  return Tensor::copy_of(DType::UInt32, {std::ssize(words)}, words);
}

std::shared_ptr<ModelQueue> Sampler::queue_for(const Kind& kind) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const model::LoadedStage>& stage = stages_[kind];
  if (stage) return stage->queue(options_);
  SamplingGraph graph(kind.dtype, kind.vocabulary, kind.is_penalised ? words_for(kind.vocabulary) : 1);
  Scores scores = kind.way == Way::Best ? graph.log_probabilities() : graph.logits();
  if (kind.is_penalised) scores = graph.penalised(scores);
  if (kind.sorted > 0) scores = graph.sorted(scores, kind.sorted);
  if (kind.way == Way::Draw) {
    scores = graph.heated(scores);
    scores = graph.with_noise(kind.sorted > 0 ? graph.filtered(scores) : scores);
  }
  if (kind.way != Way::Best) scores = graph.largest(scores);
  const std::string name = "sampling";
  const Signature signature = graph.signature();
  plan::Plan plan = plan::make_stacked_plan(passes::tidied(std::move(graph).finish(scores), "sampling"), signature,
                                            Precision::Default);
  stage = std::make_shared<const model::LoadedStage>(
      engine_, LoadedModel{name, signature, loader_.load(*engine_.device, std::move(plan), name)},
      model::LoadedStage::Traits{.is_planned = true});
  return stage->queue(options_);
}

Sampler::Kind Sampler::kind_of(const Choice& choice) {
  const auto& [logits, sampling, step] = choice;
  Kind kind{.dtype = logits.values.dtype,
            .vocabulary = logits.values.count(),
            .is_penalised = sampling.repetition_penalty != 1 || !logits.suppressed.is_empty()};
  if (sampling.temperature == 0) return kind;
  kind.way = Way::Draw;
  if (sampling.top_p < 1) kind.sorted = kind.vocabulary;
  if (sampling.top_k > 0) kind.sorted = sorted_for(sampling.top_k, kind.vocabulary);
  return kind;
}

Request Sampler::request_for(const Kind& kind, const Choice& choice) {
  const auto& [logits, sampling, step] = choice;
  std::vector<float> settings(kSettings);
  settings[kTemperature] = std::max(static_cast<float>(sampling.temperature), std::numeric_limits<float>::min());
  settings[kTopK] = static_cast<float>(sampling.top_k > 0 ? sampling.top_k : kind.vocabulary);
  // Rounded sums can reach 1 early.
  settings[kTopP] =
      sampling.top_p < 1 ? std::max(static_cast<float>(sampling.top_p), std::numeric_limits<float>::min()) : 2;
  settings[kPenalty] = static_cast<float>(sampling.repetition_penalty);
  const int64_t in_sets = kind.is_penalised ? kind.vocabulary : 1;
  return {{logits.values, logits.seen.bits(in_sets), logits.suppressed.bits(in_sets),
           Tensor::copy_of(DType::Float32, {kSettings}, settings),
           Tensor::copy_of(DType::UInt64, {2}, std::vector{sampling.seed, static_cast<uint64_t>(step)})},
          std::vector<std::optional<Tensor>>(2)};
}

std::vector<Candidate> Sampler::run(const Kind& kind, const Choice& choice) {
  std::vector<Candidate> candidates = candidates_in(engine_.scheduler->run(queue_for(kind), request_for(kind, choice)));
  if (!candidates.empty()) return candidates;
  fail(ErrorKind::InvalidInput,
       "no token can be chosen: the model's logits are not finite, or every token is suppressed");
}

int64_t Sampler::choose(const Choice& choice) { return run(kind_of(choice), choice)[0].token; }

std::vector<std::optional<int64_t>> Sampler::choose_together(std::span<const std::optional<Choice>> choices) {
  std::vector<Scheduler::Errand> errands(choices.size());
  for (size_t i = 0; i < choices.size(); ++i) {
    const std::optional<Choice>& choice = choices[i];
    if (!choice) continue;
    const Kind kind = kind_of(*choice);
    errands[i] = {queue_for(kind), request_for(kind, *choice)};
  }
  engine_.scheduler->run_together(errands);
  std::vector<std::optional<int64_t>> tokens(choices.size());
  for (size_t i = 0; i < choices.size(); ++i) {
    if (!errands[i].has_succeeded) continue;
    if (const std::vector<Candidate> found = candidates_in(errands[i].request); !found.empty())
      tokens[i] = found[0].token;
  }
  return tokens;
}

std::vector<Candidate> Sampler::best(const Logits& logits, const Sampling& sampling, int64_t count) {
  const Choice choice{logits, sampling};
  Kind kind = kind_of(choice);
  kind.way = Way::Best;
  kind.sorted = sorted_for(count, kind.vocabulary);
  std::vector<Candidate> candidates = run(kind, choice);
  candidates.resize(std::min<size_t>(candidates.size(), count));
  return candidates;
}

}  // namespace lw::generate
