// Plain runs whose caller feeds each `present` back as the past. In device memory, such a tensor has no address until
// one is asked for: its tokens stay in pages, and the next run appends to them as a session's would.
#pragma once

#include "state/session.h"

namespace lw::state {

// The tensor, or a dense copy of such a present, which lives as long as it does. Throws OutOfMemory.
const Tensor& with_address(const Tensor& tensor);
const Tensor& with_address(Tensor&& tensor) = delete;

// Safe from any thread.
class FeedbackRuns {
 public:
  using Outputs = std::vector<std::optional<Tensor>>;

  // Null unless the model is a decoder whose only state appends.
  static std::unique_ptr<FeedbackRuns> of(const std::shared_ptr<const Model>& model, StatefulModels& stateful);

  explicit FeedbackRuns(std::shared_ptr<StatefulModel> shared) : shared_(std::move(shared)) {}

  // Its tensors may lack addresses. Nothing unless it is a step that a session could take.
  std::optional<Outputs> run(const NamedRequest& named);

 private:
  bool is_worth_paging(std::span<const NamedTensor> past);

  const std::shared_ptr<StatefulModel> shared_;
  std::atomic<bool> has_been_fed_back_ = false;
  std::atomic<int> unused_starts_ = 0;  // runs that began with pages since any were last fed back
};

}  // namespace lw::state
