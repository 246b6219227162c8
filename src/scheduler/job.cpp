#include "scheduler/job.h"

#include <utility>

#include "base/os.h"
#include "base/spin.h"

namespace lw {
namespace {

// Two cores are left to the threads that lead batches.
class SpinPermit {
 public:
  SpinPermit() : is_granted_(++spinners() <= cores() - 2) {}
  SpinPermit(const SpinPermit&) = delete;
  SpinPermit& operator=(const SpinPermit&) = delete;
  ~SpinPermit() { --spinners(); }

  bool is_granted() const { return is_granted_; }

 private:
  static std::atomic<int>& spinners() {
    static std::atomic<int> count = 0;
    return count;
  }

  static int cores() {
    static const int count = usable_cores();
    return count;
  }

  bool is_granted_;
};

}  // namespace

void Job::tell(Signal signal) {
  const auto lock = lock_eagerly(mutex_);
  signal_ = signal;
  told_.notify_all();
  if (signal == Signal::Ended && on_end_) on_end_();
}

bool Job::await(Signal least, Clock::duration time, Clock::duration spin) const {
  const auto has_come = [&] { return signal_ >= least; };
  if (spin > Clock::duration::zero() && !has_come()) {
    const SpinPermit permit;
    const Clock::time_point end = Clock::now() + std::min(spin, time);
    while (permit.is_granted() && !has_come() && Clock::now() < end) relax_processor();
  }
  // Also after spinning: the teller is done with the job only when it has let go of the lock.
  auto lock = lock_eagerly(mutex_);
  if (time == Clock::duration::max()) {
    told_.wait(lock, has_come);
  } else if (time > Clock::duration::zero()) {
    told_.wait_for(lock, time, has_come);
  }
  return has_come();
}

bool Job::on_end(std::function<void()> callback) {
  const std::lock_guard lock(mutex_);
  if (on_end_) return false;
  on_end_ = std::move(callback);
  if (signal_ == Signal::Ended) on_end_();
  return true;
}

}  // namespace lw
