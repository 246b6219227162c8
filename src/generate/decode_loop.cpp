#include "generate/decode_loop.h"

#include <system_error>
#include <thread>

#include "base/fork.h"
#include "generate/generation.h"

namespace lw::generate {
namespace {

constexpr size_t kMostTokensAhead = 32;

}  // namespace

DecodeLoop::~DecodeLoop() {
  std::unique_lock lock = enter();
  while (is_running_) wait(lock);
}

std::unique_lock<std::mutex> DecodeLoop::enter() {
  std::unique_lock lock(mutex_);
  if (!is_running_ || forks_at_start_ == forks_so_far()) return lock;
  // The thread is the parent's.
  is_running_ = false;
  std::construct_at(&stepped_);
  for (Decoding* member : std::exchange(members_, {})) {
    member->shared.is_member = false;
    member->error = std::make_exception_ptr(
        Error(ErrorKind::Unsupported, "the generation started before a fork, and goes on only in the parent"));
  }
  return lock;
}

void DecodeLoop::add(Decoding& decoding) {
  const std::unique_lock lock = enter();
  if (!is_running_) {
    try {
      forks_at_start_ = forks_so_far();
      std::thread([this] { run(); }).detach();
    } catch (const std::system_error&) {
      decoding.must_step_alone = true;
      return;
    }
    is_running_ = true;
  }
  members_.push_back(&decoding);
  decoding.shared.is_member = true;
}

void DecodeLoop::remove(Decoding& decoding) {
  std::unique_lock lock = enter();
  decoding.shared.is_leaving = true;
  while (decoding.shared.is_member) wait(lock);
}

// Waking a crowd would hold up the next step, so the loop wakes one of them, who wakes the rest.
void DecodeLoop::wait(std::unique_lock<std::mutex>& lock) {
  stepped_.wait_for(lock, Cancellation::kBetweenAsking);
  if (!std::exchange(has_news_, false)) return;
  lock.unlock();
  stepped_.notify_all();
  lock.lock();
}

std::optional<int64_t> DecodeLoop::take(Decoding& decoding, const Patience& patience) {
  Cancellation cancellation;
  if (patience.should_cancel) cancellation.should_cancel = &patience.should_cancel;
  Decoding::Shared& shared = decoding.shared;
  std::unique_lock lock = enter();
  while (shared.tokens.empty() && shared.is_member) {
    lock.unlock();
    cancellation.throw_if_due("a generation");
    lock.lock();
    if (shared.tokens.empty() && shared.is_member) wait(lock);
  }
  if (shared.tokens.empty()) return std::nullopt;
  const int64_t token = shared.tokens.front();
  shared.tokens.pop_front();
  return token;
}

void DecodeLoop::run() {
  std::unique_lock lock(mutex_);
  while (!members_.empty()) {
    const size_t count = members_.size();
    try {
      const std::vector<Decoding*> batch = members_;
      lock.unlock();
      const std::vector<std::optional<int64_t>> tokens = step(batch);
      lock.lock();
      for (size_t i = 0; i < count; ++i) {
        const std::optional<int64_t>& token = tokens[i];
        batch[i]->must_step_alone = !token;
        if (token) batch[i]->accept(*token);
      }
    } catch (...) {
      if (!lock) lock.lock();
      for (Decoding* member : std::span(members_).first(count)) member->error = std::current_exception();
    }
    std::erase_if(members_, [](Decoding* member) {
      Decoding::Shared& shared = member->shared;
      shared.is_member = member->sequence && !member->error && !member->must_step_alone && !shared.is_leaving &&
                         shared.tokens.size() < kMostTokensAhead;
      return !shared.is_member;
    });
    has_news_ = true;
    stepped_.notify_one();
  }
  is_running_ = false;
}

// One that has no token takes the step again alone, which finds the memory or tells its caller why not.
std::vector<std::optional<int64_t>> DecodeLoop::step(std::span<Decoding* const> batch) const {
  std::vector<Sequence*> sequences;
  sequences.reserve(batch.size());
  for (Decoding* member : batch) sequences.push_back(&member->sequence.value());
  Sequence::read_together(sequences);

  std::vector<std::optional<Choice>> choices(batch.size());
  for (size_t i = 0; i < batch.size(); ++i) {
    if (sequences[i]->has_read_all()) choices[i].emplace(batch[i]->next_choice({}));
  }
  return sampler_.choose_together(choices);
}

}  // namespace lw::generate
