// The loop over tokens.
#pragma once

#include <deque>

#include "generate/generator.h"

namespace lw::generate {

struct Options {
  int64_t max_new_tokens = 0;
  int64_t beams = 1;
  Sampling sampling;
  Tokens suppressed;
  Tokens stop_tokens;
};

// What may come next in any of a generation's sequences.
struct Rules {
  Rules(const Folder& folder, const Options& options);

  const TokenSet& suppressed_at(int64_t step) const { return step == 0 ? suppressed_at_first : suppressed; }
  bool stops_at(int64_t token) const;

  const Options options;
  TokenSet suppressed;
  TokenSet suppressed_at_first;
};

// Gives the likeliest continuation that `rules.options.beams` sequences find, for its length. `steps` tokens are given
// already.
Tokens search_beams(Sampler& sampler, Sequence start, const Rules& rules, int64_t steps, const Patience& patience);

// How far a generation has got. While it is a DecodeLoop's, others may use only `shared`.
struct Decoding {
  // Reads what the sequence has not read yet.
  Choice next_choice(const Patience& patience);

  // At the end, it gives the sequence's state back.
  void accept(int64_t token);

  const Rules rules;
  std::optional<Sequence> sequence;
  int64_t steps = 0;
  bool must_step_alone = false;
  std::exception_ptr error;

  struct Shared {
    std::deque<int64_t> tokens;  // that the caller has not taken
    bool is_member = false;
    bool is_leaving = false;
  } shared;
};

// Safe from any thread; its calls take turns.
class Generation {
 public:
  // Throws InvalidArgument for an option that is out of range.
  Generation(std::shared_ptr<Generator> generator, Tokens prompt, const NamedRequest& inputs, const Options& options);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  ~Generation() { generator_->loop.remove(decoding_); }

  // Nothing at the end, which a stop token or a failure is too. Its state is given back then.
  std::optional<int64_t> next(const Patience& patience);

 private:
  void advance(Sequence& sequence, const Patience& patience);

  const std::shared_ptr<Generator> generator_;
  std::mutex mutex_;  // guards decoding_ among callers
  Decoding decoding_;
};

}  // namespace lw::generate
