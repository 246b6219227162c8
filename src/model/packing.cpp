#include "model/packing.h"

#include <algorithm>

#include "model/widening.h"
#include "plan/packing.h"

namespace lw::model {
namespace {

class PackingExecutable final : public Executable {
 public:
  PackingExecutable(const std::shared_ptr<const PlannedExecutable>& own,
                    std::shared_ptr<const PlannedExecutable> packed)
      : planned_(own), own_(widen_on_overflow(own)), packed_(widen_on_overflow(std::move(packed))) {}

  void stage(Request& request) const override { own_->stage(request); }
  std::vector<bool> inputs_with_rows() const override { return own_->inputs_with_rows(); }
  void warm(const Request& like, int64_t rows) const override { own_->warm(like, rows); }

  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    return own_->output_shapes(inputs);
  }

  std::shared_ptr<Ticket> enqueue(void* stream, const Request& request) const override {
    return own_->enqueue(stream, request);
  }

  std::optional<RoundsRun> enqueue_rounds(void* stream, const Request& request, const Rounds& rounds) const override {
    return own_->enqueue_rounds(stream, request, rounds);
  }

  Demand admit(Request& request) const override {
    Demand demand = own_->admit(request);
    if (demand.key && can_pack(plan(), sizes_of(plan(), request.inputs))) demand.key->clear();
    return demand;
  }

  size_t lane_bytes(const Batch& batch) const override {
    const std::vector<int64_t> lengths = unequal_lengths(batch);
    if (lengths.empty()) return own_->lane_bytes(batch);
    return packed_->lane_bytes({.requests = batch.requests, .sizes = plan::packed_sizes(terms(), lengths)});
  }

  WeightHold hold_weights(const Batch& batch, size_t lane_bytes) const override {
    return (unequal_lengths(batch).empty() ? own_ : packed_)->hold_weights(batch, lane_bytes);
  }

  void run(Lane& lane, const Batch& batch) const override {
    const std::vector<int64_t> lengths = unequal_lengths(batch);
    if (lengths.empty()) return own_->run(lane, batch);
    for (Request* request : batch.requests) allocate_outputs(*request);
    const plan::Sizes sizes = plan::packed_sizes(terms(), lengths);
    packed_->run(lane,
                 {batch.requests, batch.rows, batch.is_urgent, sizes, plan::packing_tables(terms(), lengths, sizes)});
  }

 private:
  const plan::Plan& plan() const { return planned_->plan(); }
  const passes::PackingTerms& terms() const { return plan().batching.packing; }

  // Of each sequence in the batch, or none where they are all the same.
  std::vector<int64_t> unequal_lengths(const Batch& batch) const {
    if (batch.requests.size() == 1) return {};
    std::vector<int64_t> lengths;
    for (const Request* request : batch.requests) {
      const plan::Sizes sizes = sizes_of(plan(), request->inputs);
      lengths.insert(lengths.end(), sizes[plan().batching.sizes[0]], evaluate(terms().length, sizes));
    }
    if (std::ranges::adjacent_find(lengths, std::not_equal_to()) == lengths.end()) lengths.clear();
    return lengths;
  }

  // The packed plan knows only the shapes of all the tokens together.
  void allocate_outputs(Request& request) const {
    const plan::Sizes sizes = sizes_of(plan(), request.inputs);
    for (size_t i = 0; i < request.outputs.size(); ++i) {
      const plan::Port& port = plan().outputs[i];
      if (!request.outputs[i]) request.outputs[i] = planned_->allocate_output(port.dtype, evaluate(port.shape, sizes));
    }
  }

  std::shared_ptr<const PlannedExecutable> planned_;
  std::shared_ptr<const Executable> own_;
  std::shared_ptr<const Executable> packed_;
};

}  // namespace

std::shared_ptr<const Executable> load_with_packing(plan::Plan plan, const LoadPlan& load) {
  const std::shared_ptr<const plan::Plan> packed = std::move(plan.packed);
  const std::shared_ptr<const PlannedExecutable> own = load(std::move(plan));
  if (!packed) return widen_on_overflow(own);
  return std::make_shared<PackingExecutable>(own, load(plan::Plan(*packed)));
}

}  // namespace lw::model
