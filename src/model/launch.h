// Runs a plan on a request's values: on its stream, or in the plan's queue, where it may share a batch.
#pragma once

#include "model/walker.h"

namespace lw::model {

struct Launch {
  struct Output {
    Shape shape;
    const Target* target = nullptr;
    bool is_for_host = false;
  };

  const LoadedStage& stage;
  QueueOptions options;
  std::vector<Stored> inputs;
  std::vector<Output> outputs;
  bool ends_in_wait = false;  // the host needs a result before anything else runs
  bool is_counted = false;    // as a request of its own

  // Gives the requests that make up one with all its tensors, each with its random key.
  std::function<std::vector<Request>(Request whole)> split;
  bool may_split = false;
};

// Gives the outputs.
std::vector<Stored> launch(Walker& walker, const Launch& launch);

// Only a queue can wait for another request's arena, so a stream takes only a small share of a budget.
bool has_room_on_stream(const LoadedStage& stage, std::vector<Tensor> inputs);

// Where to put a result like `like`: in its target if that fits, and else where its readers want it. Null leaves a
// result in host memory to be allocated by whoever writes it.
Stored place(Workspace& workspace, const Tensor& like, const Launch::Output& output, bool on_stream);

}  // namespace lw::model
