#include "model/widening.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "plan/narrowing.h"

namespace lw::model {
namespace {

using Version = std::shared_ptr<const PlannedExecutable>;

// Has a batch run on the first tier, for as long as it lives.
class Untuned {
 public:
  explicit Untuned(Request& first) : first_(first), before_(std::exchange(first.deterministic, true)) {}
  Untuned(const Untuned&) = delete;
  Untuned& operator=(const Untuned&) = delete;
  ~Untuned() { first_.deterministic = before_; }

 private:
  Request& first_;
  bool before_;
};

class WideningExecutable final : public Executable, public std::enable_shared_from_this<WideningExecutable> {
 public:
  explicit WideningExecutable(Version first) : first_(first), latest_(std::move(first)) {}

  void stage(Request& request) const override { first_->stage(request); }
  size_t lane_bytes(const Batch& batch) const override { return latest()->lane_bytes(batch); }
  std::vector<bool> inputs_with_rows() const override { return first_->inputs_with_rows(); }
  void warm(const Request& like, int64_t rows) const override { version_for(like)->warm(like, rows); }
  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    return first_->output_shapes(inputs);
  }

  WeightHold hold_weights(const Batch& batch, size_t lane_bytes) const override {
    return first_->hold_weights(batch, lane_bytes);
  }

  Demand admit(Request& request) const override {
    const Version widest = request.deterministic ? read(widest_) : nullptr;
    return (widest ? widest : version_for(request))->admit(request);
  }

  void run(Lane& lane, const Batch& batch) const override {
    if (batch.requests[0]->deterministic) return run_deterministically(lane, batch);
    std::optional<Untuned> untuned;
    while (true) {
      const Version version = latest();
      try {
        return run_on(*version, lane, batch);
      } catch (const plan::Overflow& overflow) {
        // Only generated kernels say where, and tell an overflow from an input that is not finite.
        if (overflow.status.saw_non_finite == 0) {
          widen(version, overflow.status);
        } else {
          ensure(!untuned, "the first tier calls no library");
          untuned.emplace(*batch.requests[0]);
        }
      }
    }
  }

  std::shared_ptr<Ticket> enqueue(void* stream, const Request& request) const override {
    // Also for a deterministic request, which has no second try here.
    const Version version = latest();
    has_enqueued_ = true;
    std::shared_ptr<Ticket> ticket;
    if (streams_avoid_libraries_) {
      Request untuned = request;
      untuned.deterministic = true;
      ticket = version->enqueue(stream, untuned);
    } else {
      ticket = version->enqueue(stream, request);
    }
    return ticket ? std::make_shared<LearningTicket>(std::move(ticket), weak_from_this(), version) : nullptr;
  }

 private:
  class LearningTicket final : public Ticket {
   public:
    LearningTicket(std::shared_ptr<Ticket> ticket, std::weak_ptr<const WideningExecutable> model,
                   const Version& version)
        : ticket_(std::move(ticket)), model_(std::move(model)), version_(version) {}

    bool ready() const override { return ticket_->ready(); }

    void wait() const override {
      try {
        ticket_->wait();
      } catch (const plan::Overflow& overflow) {
        if (const auto model = model_.lock()) {
          if (overflow.status.saw_non_finite == 0) {
            model->widen(version_.lock(), overflow.status);
          } else {
            model->streams_avoid_libraries_ = true;
          }
        }
        throw;
      }
    }

   private:
    std::shared_ptr<Ticket> ticket_;
    std::weak_ptr<const WideningExecutable> model_;
    std::weak_ptr<const PlannedExecutable> version_;
  };

  Version read(const Version& version) const {
    const std::lock_guard lock(mutex_);
    return version;
  }
  Version latest() const { return has_widened_ ? read(latest_) : first_; }
  Version version_for(const Request& request) const { return request.deterministic ? first_ : latest(); }

  void run_on(const PlannedExecutable& version, Lane& lane, const Batch& batch) const {
    if (&version != first_.get() && !lane.try_grow(version.lane_bytes(batch))) throw LaneTooSmall();
    version.run(lane, batch);
  }

  // Its bits may not depend on earlier requests, so nothing is learnt: it is narrow all through, or else wide.
  void run_deterministically(Lane& lane, const Batch& batch) const {
    try {
      first_->run(lane, batch);
    } catch (const plan::Overflow&) {
      run_on(*widest(), lane, batch);
    }
  }

  Version widest() const {
    const std::lock_guard one_at_a_time(widening_);
    if (Version known = read(widest_)) return known;
    plan::Status everywhere;
    everywhere.ranges.fill({.has_overflow = 1});
    const Version made = first_->with_plan(plan::widened(first_->plan(), everywhere));
    const std::lock_guard lock(mutex_);
    return widest_ = made;
  }

  // Nothing, if another thread has replaced the version that overflowed.
  void widen(const Version& overflowed, const plan::Status& status) const {
    const std::lock_guard one_at_a_time(widening_);
    if (overflowed != latest()) return;
    const plan::Plan& narrow = overflowed->plan();
    std::vector<std::string> origins;
    for (const plan::Step& step : narrow.steps) {
      if (status.calls_for_float32(narrow.buffers[step.output()])) origins.push_back(step.origin);
    }
    ensure(!origins.empty(), "what overflows is narrowed");
    log(LogLevel::Debug, text("these do not fit float16, and are float32 from now on: {}", join(origins)));
    Version wider = overflowed->with_plan(plan::widened(narrow, status));
    if (has_enqueued_) on_streams_.push_back(overflowed);
    const std::lock_guard lock(mutex_);
    latest_ = std::move(wider);
    has_widened_ = true;
  }

  const Version first_;
  mutable std::mutex mutex_;  // guards these two
  mutable Version latest_;
  mutable Version widest_;                   // null until it is needed
  mutable std::mutex widening_;              // guards on_streams_; taken before mutex_
  mutable std::vector<Version> on_streams_;  // letting go of these would wait for the callers' streams
  mutable std::atomic<bool> has_widened_ = false;
  mutable std::atomic<bool> has_enqueued_ = false;
  mutable std::atomic<bool> streams_avoid_libraries_ = false;
};

}  // namespace

std::shared_ptr<const Executable> widen_on_overflow(std::shared_ptr<const PlannedExecutable> executable) {
  if (!executable->plan().may_overflow) return executable;
  return std::make_shared<WideningExecutable>(std::move(executable));
}

}  // namespace lw::model
