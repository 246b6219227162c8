// By the rules of transformers' defaults: an ended beam scores its mean log probability, and the search stops when no
// running beam would beat the worst of them if it ended now.
#include <algorithm>
#include <cmath>
#include <future>

#include "generate/generation.h"

namespace lw::generate {
namespace {

struct Beam {
  Sequence sequence;
  Tokens tokens;
  float score = 0;
};

struct Continuation {
  size_t beam = 0;
  int64_t token = 0;
  float score = 0;
};

// The best first. Each beam runs on a thread of its own, so that they share a batch.
std::vector<Continuation> continue_all(Sampler& sampler, std::vector<Beam>& beams, const Rules& rules, int64_t step,
                                       const Patience& patience) {
  // Enough to go on with, should all that can be stop tokens.
  const int64_t count = rules.options.beams * (1 + std::max<int64_t>(std::ssize(rules.options.stop_tokens), 1));
  std::vector<std::future<std::vector<Candidate>>> results;
  results.reserve(beams.size());
  for (Beam& beam : beams) {
    const bool is_first = results.empty();
    results.push_back(std::async(is_first ? std::launch::deferred : std::launch::async, [&, is_first] {
      const Logits logits{beam.sequence.read(is_first ? patience : Patience()), beam.sequence.seen(),
                          rules.suppressed_at(step)};
      return sampler.best(logits, rules.options.sampling, count);
    }));
  }
  std::vector<Continuation> all;
  for (size_t beam = 0; beam < beams.size(); ++beam) {
    for (const auto& [token, score] : results[beam].get()) {
      if (std::isfinite(score)) all.push_back({beam, token, beams[beam].score + score});
    }
  }
  std::ranges::sort(all, {}, [](const Continuation& next) { return std::tuple(-next.score, next.beam, next.token); });
  return all;
}

}  // namespace

Tokens search_beams(Sampler& sampler, Sequence start, const Rules& rules, int64_t steps, const Patience& patience) {
  const auto width = static_cast<size_t>(rules.options.beams);
  std::vector<Beam> beams;
  beams.push_back({std::move(start)});
  std::multimap<float, Tokens, std::greater<>> ended;
  Cancellation cancellation;
  if (patience.should_cancel) cancellation.should_cancel = &patience.should_cancel;
  while (true) {
    cancellation.throw_if_due("beams");
    const std::vector<Continuation> all = continue_all(sampler, beams, rules, steps, patience);
    const auto length = static_cast<float>(++steps);
    std::vector<Beam> next;
    for (size_t rank = 0; rank < all.size() && next.size() < width; ++rank) {
      const auto& [beam, token, score] = all[rank];
      const bool ends = rules.stops_at(token) || steps == rules.options.max_new_tokens;
      if (ends && rank >= width) continue;
      Tokens tokens = beams[beam].tokens;
      tokens.push_back(token);
      if (ends) {
        ended.emplace(score / length, std::move(tokens));
      } else {
        next.push_back({beams[beam].sequence.fork(), std::move(tokens), score});
        next.back().sequence.add(token);
      }
    }
    while (ended.size() > width) ended.erase(std::prev(ended.end()));
    beams = std::move(next);
    if (beams.empty() || (ended.size() == width && beams[0].score / length <= ended.rbegin()->first))
      return ended.begin()->second;
  }
}

}  // namespace lw::generate
