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

Choice Decoding::next_choice(const Patience& patience) {
  Sequence& own = sequence.value();
  return {{own.read(patience), own.seen(), rules.suppressed_at(steps)}, rules.options.sampling, steps};
}

void Decoding::accept(int64_t token) {
  shared.tokens.push_back(token);
  if (++steps == rules.options.max_new_tokens || rules.stops_at(token)) return sequence.reset();
  sequence.value().add(token);
}

Generation::Generation(std::shared_ptr<Generator> generator, Tokens prompt, const NamedRequest& inputs,
                       const Options& options)
    : generator_(std::move(generator)),
      decoding_{{generator_->folder, options}, Sequence(*generator_, std::move(prompt), inputs)} {
  if (options.max_new_tokens == 0) decoding_.sequence.reset();
}

std::optional<int64_t> Generation::next(const Patience& patience) {
  const std::lock_guard lock(mutex_);
  try {
    while (true) {
      if (const std::optional<int64_t> token = generator_->loop.take(decoding_, patience)) return token;
      if (decoding_.error) std::rethrow_exception(decoding_.error);
      if (!decoding_.sequence) return std::nullopt;
      advance(*decoding_.sequence, patience);
    }
  } catch (...) {
    generator_->loop.remove(decoding_);
    decoding_.sequence.reset();
    decoding_.error = nullptr;
    decoding_.shared.tokens.clear();
    throw;
  }
}

void Generation::advance(Sequence& sequence, const Patience& patience) {
  if (const std::optional<int64_t> forced = sequence.is_at_start() ? generator_->folder.forced_first : std::nullopt)
    return decoding_.accept(*forced);
  if (decoding_.rules.options.beams > 1) {
    const Tokens best =
        search_beams(generator_->sampler, std::move(sequence), decoding_.rules, decoding_.steps, patience);
    decoding_.sequence.reset();
    return decoding_.shared.tokens.assign(best.begin(), best.end());
  }
  sequence.read_all_but_last(patience);
  if (!std::exchange(decoding_.must_step_alone, false) && sequence.is_paged()) return generator_->loop.add(decoding_);
  decoding_.accept(generator_->sampler.choose(decoding_.next_choice(patience)));
}

}  // namespace lw::generate
