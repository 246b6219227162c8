#pragma once

namespace lw {

class Scheduler;

// While it lives, a forked child finds the scheduler idle: the parent's threads are not there to end its requests.
class ForkWatch {
 public:
  explicit ForkWatch(Scheduler& scheduler);
  ForkWatch(const ForkWatch&) = delete;
  ForkWatch& operator=(const ForkWatch&) = delete;
  ~ForkWatch();

 private:
  static void hold_all();
  static void release_all();
  static void restart_all();

  Scheduler& scheduler_;
};

}  // namespace lw
