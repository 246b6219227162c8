#pragma once

#include "server/service.h"

namespace lw::server {

// A request's place with its model. It is counted when it is destroyed, as cancelled unless `outcome` says otherwise.
class Admission {
 public:
  explicit Admission(Service& service) : service_(service) {}
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;
  ~Admission();

  // Refuses early where the model is overloaded.
  void choose(std::shared_ptr<const ServedModel> served);

  bool has_model() const { return served_ != nullptr; }
  const ServedModel& served() const { return *served_; }

  // Takes the place, or throws Overloaded.
  const ServedModel::Queue& enter(uint64_t priority = 0);

  Outcome outcome;

 private:
  [[noreturn]] void refuse_overload(size_t limit) const;

  Service& service_;
  const Clock::time_point arrival_ = Clock::now();
  std::shared_ptr<const ServedModel> served_;
  std::optional<Share> place_;
  std::optional<Share> place_at_level_;
};

}  // namespace lw::server
