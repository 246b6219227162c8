// One run of a session: through a paged plan where there is one, and else through the model as any request goes.
#pragma once

#include "state/session.h"

namespace lw::state {

class Step {
 public:
  using Outputs = std::vector<std::optional<Tensor>>;

  // It moves `state` on, which is void after a failure.
  Step(StatefulModel& shared, State& state, Lease& lease, const Patience& patience, bool gives_outputs);

  // The inputs that the session has or supplies are absent, unless the caller gives them.
  Outputs run(Request request);
  std::optional<Outputs> run_if_paged(Request request);

  // The same in two halves, between which the errand is run. It has no queue unless a paged plan serves.
  Scheduler::Errand start(Request request);
  Outputs finish();

 private:
  struct Choice {
    std::shared_ptr<const PagedPlan> plan;
    StepShape shape;
    std::vector<int64_t> sizes;
  };

  std::optional<Choice> prepare(Request& request);
  void take_given_caches(std::vector<Tensor>& inputs);
  void exchange_whole_state(std::vector<Tensor>& inputs);
  Tensor first_state(const StateTensor& tensor, std::span<const Tensor> inputs) const;
  Page copy_of(const Tensor& given);
  int64_t fresh_tokens(const Request& request) const;

  // Nothing where the model's own plans must serve.
  std::optional<Choice> choose(const Request& request, bool keeps_tokens_free) const;
  void place_outputs(Request& request, const Choice& choice) const;
  std::optional<Outputs> run_in_chunks(Request request, const Choice& whole);
  Scheduler::Errand start_paged(Request request, const Choice& choice);
  Outputs run_chosen(Request request, const Choice& choice);
  Outputs run_paged(Request request, const Choice& choice);
  Outputs run_whole(Request request);
  void supply_inputs(Request& request);
  void offer_memory_for_state(Request& request) const;
  void keep_state(Outputs& outputs, int64_t fresh);
  Patience patience_left() const;

  StatefulModel& shared_;
  const Layout& layout_;
  const Signature& signature_;
  State& state_;
  Lease& lease_;
  const Patience& patience_;
  const bool gives_outputs_;
  Cancellation cancellation_;

  // Of the paged run that has started.
  Outputs outputs_;
  std::vector<std::pair<Cache*, Tensor>> entries_;
};

}  // namespace lw::state
