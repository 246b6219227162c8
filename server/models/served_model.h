#pragma once

#include <laneway/generate.hpp>

#include "server/models/sequences.h"
#include "server/models/usage.h"
#include "server/text/text_model.h"

namespace lw::server {

struct ServedModel;

// By name, and then from the lowest version to the highest.
using ServedModels = std::vector<std::shared_ptr<const ServedModel>>;

// One version of a model. Its requests keep it alive, so one that is replaced ends with the last of them.
struct ServedModel {
  struct Queue {
    uint64_t timeout_microseconds = 0;  // 0 for none
    size_t limit = 0;
    mutable std::atomic<size_t> in_flight = 0;
  };

  // For a request with this parameter `priority`. The first refuses where there is only a generator.
  const laneway::Model& model_for(uint64_t priority = 0) const;
  const Queue& queue_for(uint64_t priority) const;

  ModelFacts facts;
  std::optional<laneway::Model> model;
  std::optional<laneway::Model> urgent;  // the same, for the levels of priority above the default
  std::optional<laneway::Model> patient;
  std::map<uint64_t, Queue> queues;  // as the policies of `facts`
  size_t max_queue = 0;              // of all those together

  std::shared_ptr<Sequences> sequences;
  ServedModels parts;  // of an ensemble, one for each step

  std::shared_ptr<const TextModel> text;
  std::optional<laneway::Generator> generator;
  std::string why_no_text = "its folder has no tokenizer.json";

  std::shared_ptr<Usage> usage;  // of all the versions of its name
  std::shared_ptr<Usage> version_usage;
};

}  // namespace lw::server
