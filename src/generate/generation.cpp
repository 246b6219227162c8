#include "generate/generation.h"

#include <algorithm>
#include <cmath>

namespace lw::generate {
namespace {

constexpr int64_t kMostBeams = 64;

void check(const Options& options) {
  const auto expect = [](bool holds, const char* name, const std::string& range, auto value) {
    if (!holds) fail(ErrorKind::InvalidArgument, "{}: expected {}, got {}", name, range, value);
  };
  const auto& [temperature, top_k, top_p, penalty, seed] = options.sampling;
  expect(options.max_new_tokens >= 0, "max_new_tokens", "0 or more", options.max_new_tokens);
  expect(options.beams >= 1 && options.beams <= kMostBeams, "beams", text("1 to {}", kMostBeams), options.beams);
  expect(temperature >= 0 && std::isfinite(static_cast<float>(temperature)), "temperature", "0 or more", temperature);
  expect(top_k >= 0, "top_k", "1 or more, or 0 for all", top_k);
  expect(top_p > 0 && top_p <= 1, "top_p", "over 0 and at most 1", top_p);
  expect(penalty > 0 && std::isnormal(static_cast<float>(penalty)), "repetition_penalty", "over 0", penalty);
  expect(options.beams == 1 || temperature == 0, "temperature", "0, since beams draw nothing", temperature);
  for (const int64_t token : options.suppressed) expect(token >= 0, "suppress_tokens", "0 or more", token);
  for (const int64_t token : options.stop_tokens) expect(token >= 0, "stop_tokens", "0 or more", token);
}

}  // namespace

Rules::Rules(const Folder& folder, const Options& options) : options(options) {
  check(options);
  suppressed.add(folder.suppressed);
  suppressed.add(options.suppressed);
  suppressed_at_first = suppressed;
  suppressed_at_first.add(folder.suppressed_at_first);
}

bool Rules::stops_at(int64_t token) const { return std::ranges::count(options.stop_tokens, token) > 0; }

Generation::Generation(std::shared_ptr<Generator> generator, Tokens prompt, const NamedRequest& inputs,
                       const Options& options)
    : generator_(std::move(generator)),
      rules_(generator_->folder, options),
      sequence_(std::in_place, *generator_, std::move(prompt), inputs) {
  if (options.max_new_tokens == 0) sequence_.reset();
}

std::optional<int64_t> Generation::next(const Patience& patience) {
  const std::lock_guard lock(mutex_);
  if (chosen_.empty()) {
    if (std::optional<Sequence> sequence = std::exchange(sequence_, std::nullopt))
      advance(*std::move(sequence), patience);
  }
  if (chosen_.empty()) return std::nullopt;
  const int64_t token = chosen_.front();
  chosen_.pop_front();
  return token;
}

// It keeps the sequence if that goes on.
void Generation::advance(Sequence sequence, const Patience& patience) {
  const Options& options = rules_.options;
  std::optional<int64_t> token = sequence.is_at_start() ? generator_->folder.forced_first : std::nullopt;
  if (!token && options.beams > 1) {
    const Tokens best = search_beams(generator_->sampler, std::move(sequence), rules_, steps_, patience);
    return chosen_.assign(best.begin(), best.end());
  }
  if (!token) {
    const Logits logits{sequence.read(patience), sequence.seen(), rules_.suppressed_at(steps_)};
    token = generator_->sampler.choose(logits, options.sampling, steps_);
  }
  chosen_.push_back(*token);
  if (++steps_ == options.max_new_tokens || rules_.stops_at(*token)) return;
  sequence.add(*token);
  sequence_ = std::move(sequence);
}

}  // namespace lw::generate
