// Steps generations on one thread, ahead of their callers. So all are in one batch, which reads the weights once, and
// no step waits for a caller to wake.
#pragma once

#include <condition_variable>

#include "generate/sampler.h"

namespace lw::generate {

struct Decoding;

// Safe from any thread.
class DecodeLoop {
 public:
  explicit DecodeLoop(Sampler& sampler) : sampler_(sampler) {}
  DecodeLoop(const DecodeLoop&) = delete;
  DecodeLoop& operator=(const DecodeLoop&) = delete;
  ~DecodeLoop();

  // It is the loop's until it ends, is far ahead of its caller, or meets a step that the loop cannot take.
  void add(Decoding& decoding);
  void remove(Decoding& decoding);

  // Its next token. Nothing if it has none, and is not the loop's.
  std::optional<int64_t> take(Decoding& decoding, const Patience& patience);

 private:
  std::unique_lock<std::mutex> enter();
  void wait(std::unique_lock<std::mutex>& lock);
  void run();
  std::vector<std::optional<int64_t>> step(std::span<Decoding* const> batch) const;

  Sampler& sampler_;
  std::mutex mutex_;  // guards what follows, and each member's `shared`
  std::condition_variable stepped_;
  std::vector<Decoding*> members_;
  bool has_news_ = false;  // that not all who wait have been woken for
  bool is_running_ = false;
  int forks_at_start_ = 0;
};

}  // namespace lw::generate
