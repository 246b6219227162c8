// One caller's state of a model, which passes from each of its runs to the next.
#pragma once

#include <map>

#include "model/model.h"
#include "state/cache.h"
#include "state/paged_plans.h"

namespace lw::state {

// What the sessions of one model with the same pairs share. Safe from any thread.
class StatefulModel {
 public:
  // Throws InvalidArgument, also if it has no state.
  StatefulModel(std::shared_ptr<const Model> loaded, std::span<const NamedPair> named);

  const model::CompiledModel& compiled() const { return *model->instance().model; }

  // How many tokens a cache's table is to have room for, at least `tokens`. Runs share a batch only if that is equal,
  // so it follows the longest cache that has run lately.
  int64_t capacity_for(CacheId cache, int64_t tokens);

  const std::shared_ptr<const Model> model;
  const std::shared_ptr<const Layout> shared_layout;  // for state that outlives the model
  const Layout& layout = *shared_layout;
  PagedPlans plans;

 private:
  struct Capacity {
    int64_t tokens = 0;
    int64_t runs_since_needed = 0;
  };

  std::mutex mutex_;  // guards capacities_
  std::array<Capacity, kCaches> capacities_;
};

// A model's StatefulModel for each way of naming its pairs. Safe from any thread.
class StatefulModels {
 public:
  std::shared_ptr<StatefulModel> open(const std::shared_ptr<const Model>& model, const std::vector<NamedPair>& named);

 private:
  std::mutex mutex_;  // guards known_
  std::map<std::pair<const Model*, std::vector<NamedPair>>, std::shared_ptr<StatefulModel>> known_;
};

struct State {
  explicit State(const Layout& layout)
      : caches{Cache(layout.caches[kAppended]), Cache(layout.caches[kEncoded])}, whole(layout.whole.size()) {}

  int64_t position() const { return caches[kAppended].tokens() + dropped; }

  std::array<Cache, kCaches> caches;
  std::vector<Page> whole;  // null until it is given or written
  int64_t dropped = 0;      // the tokens that the model has left out of its cache
  bool is_paged = false;    // whether a paged plan served the latest run
};

// Safe from any thread; its calls take turns. One that fails leaves the state as it was.
class Session {
 public:
  explicit Session(std::shared_ptr<StatefulModel> shared) : shared_(std::move(shared)), state_(shared_->layout) {}

  const Signature& signature() const { return shared_->compiled().signature; }

  // Gives the outputs by position. Those that are state are left empty, and all are without `gives_outputs`.
  std::vector<std::optional<Tensor>> run(const NamedRequest& named, bool gives_outputs = true);

  struct Run {
    Session* session = nullptr;
    NamedRequest request;
    std::optional<std::vector<std::optional<Tensor>>> outputs;
  };

  // In one batch, for sessions of one model that no other thread uses. A run that no paged plan serves, or that fails,
  // gets no outputs and changes nothing.
  static void run_together(std::span<Run> runs);

  bool is_paged() const;
  int64_t length() const;
  void rewind(int64_t length);
  void reset();
  std::unique_ptr<Session> fork();

 private:
  PageStore& pages() const { return *shared_->compiled().engine.pages; }

  const std::shared_ptr<StatefulModel> shared_;
  mutable std::mutex mutex_;  // guards state_
  State state_;
};

}  // namespace lw::state
