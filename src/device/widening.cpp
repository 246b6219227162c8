#include "device/widening.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "base/log.h"
#include "plan/narrowing.h"

namespace lw {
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
  explicit WideningExecutable(Version first) : latest_(std::move(first)) {}

  bool is_planned() const override { return true; }
  Demand admit(Request& request) const override { return latest()->admit(request); }
  void stage(Request& request) const override { latest()->stage(request); }
  size_t lane_bytes(const Batch& batch) const override { return latest()->lane_bytes(batch); }
  std::vector<bool> inputs_with_rows() const override { return latest()->inputs_with_rows(); }
  void warm(const Request& like, int64_t rows) const override { latest()->warm(like, rows); }
  void catch_up() const override { latest()->catch_up(); }

  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    return latest()->output_shapes(inputs);
  }

  void run(Lane& lane, const Batch& batch) const override {
    std::optional<Untuned> untuned;
    while (true) {
      const Version version = latest();
      if (has_widened_ && !lane.try_grow(version->lane_bytes(batch))) throw LaneTooSmall();
      try {
        return version->run(lane, batch);
      } catch (const plan::Overflow& overflow) {
        // Only generated kernels say where, and tell an overflow from an input that is not finite.
        if (overflow.status.saw_non_finite == 0) {
          widen(version, overflow.status, version->packs(batch));
        } else {
          ensure(!untuned, "the first tier calls no library");
          untuned.emplace(*batch.requests[0]);
        }
      }
    }
  }

  std::shared_ptr<Ticket> enqueue(void* stream, const Request& request) const override {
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
            model->widen(version_.lock(), overflow.status, false);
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

  Version latest() const {
    const std::lock_guard lock(mutex_);
    return latest_;
  }

  // Nothing, if another thread has replaced the version that overflowed.
  void widen(const Version& overflowed, const plan::Status& status, bool in_packed_plan) const {
    const std::lock_guard one_at_a_time(widening_);
    if (overflowed != latest()) return;
    plan::Plan plan = overflowed->plan();
    const plan::Plan& narrow = in_packed_plan ? *plan.packed : plan;
    std::vector<std::string> origins;
    for (const plan::Step& step : narrow.steps) {
      if (narrow.buffers[step.output()].may_overflow() && status.has_overflowed_in(step.output()))
        origins.push_back(step.origin);
    }
    ensure(!origins.empty(), "what overflows is narrowed");
    log(LogLevel::Debug, text("these overflow float16, and are float32 from now on: {}", join(origins)));
    if (in_packed_plan) {
      plan.packed = std::make_shared<const plan::Plan>(plan::widened(narrow, status));
    } else {
      plan = plan::widened(std::move(plan), status);
    }
    Version wider = overflowed->with_plan(std::move(plan));
    if (has_enqueued_) on_streams_.push_back(overflowed);
    has_widened_ = true;
    const std::lock_guard lock(mutex_);
    latest_ = std::move(wider);
  }

  mutable std::mutex mutex_;  // guards latest_
  mutable Version latest_;
  mutable std::mutex widening_;              // guards on_streams_; taken before mutex_
  mutable std::vector<Version> on_streams_;  // letting go of these would wait for the callers' streams
  mutable std::atomic<bool> has_widened_ = false;
  mutable std::atomic<bool> has_enqueued_ = false;
  mutable std::atomic<bool> streams_avoid_libraries_ = false;
};

}  // namespace

std::shared_ptr<const Executable> widen_on_overflow(std::shared_ptr<const PlannedExecutable> executable) {
  const plan::Plan& plan = executable->plan();
  if (!plan.may_overflow && !(plan.packed && plan.packed->may_overflow)) return executable;
  return std::make_shared<WideningExecutable>(std::move(executable));
}

}  // namespace lw
