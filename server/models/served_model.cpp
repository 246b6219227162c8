#include "server/models/served_model.h"

namespace lw::server {
namespace {

// Triton takes a level that it does not know for the default.
uint64_t level_of(uint64_t priority, const Queueing& queueing) {
  return priority == 0 || priority > queueing.levels ? queueing.default_level : priority;
}

}  // namespace

const laneway::Model& ServedModel::model_for(uint64_t priority) const {
  if (!model)
    refuse(Status::Invalid, "{} generates text; call /v1/completions or /v1/chat/completions", quote(facts.name));
  const uint64_t level = level_of(priority, facts.queueing);
  if (urgent && level < facts.queueing.default_level) return *urgent;
  return patient && level > facts.queueing.default_level ? *patient : *model;
}

const ServedModel::Queue& ServedModel::queue_for(uint64_t priority) const {
  const auto own = queues.find(level_of(priority, facts.queueing));
  return own != queues.end() ? own->second : queues.at(0);
}

}  // namespace lw::server
