#include "server/admission.h"

namespace lw::server {

Admission::~Admission() {
  outcome.total = Clock::now() - arrival_;
  (served_ ? *served_->usage : service_.unplaced).record(outcome);
  if (served_) served_->version_usage->record(outcome);
  if (outcome.status == Status::Internal) service_.suspects_device = true;
}

void Admission::refuse_overload(size_t limit) const {
  refuse(Status::Overloaded, "{} is overloaded, with {} requests in flight; try again later",
         quote(served_->facts.name), limit);
}

void Admission::choose(std::shared_ptr<const ServedModel> served) {
  served_ = std::move(served);
  if (service_.health == Service::Health::Broken) refuse(Status::Unavailable, "the device has failed");
  if (served_->usage->in_flight >= served_->max_queue) refuse_overload(served_->max_queue);
}

const ServedModel::Queue& Admission::enter(uint64_t priority) {
  const ServedModel::Queue& queue = served_->queue_for(priority);
  if (!place_at_level_.emplace(queue.in_flight).try_add(1, queue.limit)) refuse_overload(queue.limit);
  if (!place_.emplace(served_->usage->in_flight).try_add(1, served_->max_queue)) refuse_overload(served_->max_queue);
  return queue;
}

}  // namespace lw::server
