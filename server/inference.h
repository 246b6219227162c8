#pragma once

#include <functional>

#include "server/admission.h"

namespace lw::server {

// One inference request, from its first bytes to its answer. It belongs to one thread, which it never makes wait for
// a batch. It is counted when it is destroyed, as cancelled unless `conclude` has said otherwise.
class Inference {
 public:
  explicit Inference(Service& service) : service_(service), admission_(service), copies_(service.buffered_bytes) {}

  // Before the body is read if it can be, so that an overloaded server spends little on it. Only the first call counts.
  void choose_model(const Call& call);

  // After `choose_model`.
  const ModelFacts& model() const { return admission_.served().facts; }

  // Unless this throws, `on_end` is called once, on any thread. It must be brief, and only wake this object's thread.
  void start(InferRequest request, const Bytes& body, Errands& errands, std::function<void()> on_end);

  // Withdraws it, if it has not reached the device.
  void cancel();

  // After `on_end`.
  InferResponse finish();

  void conclude(Status status) { admission_.outcome.status = status; }

 private:
  struct Selected {
    const TensorFacts* declared;
    WantedOutput wanted;
    std::shared_ptr<const Region> region;  // null for one that goes in the response
  };

  void select_outputs();
  laneway::Tensor take_input(WireTensor& input, const Bytes& body);
  void submit(const laneway::Tensors& inputs, const laneway::RequestOptions& options);
  void join_sequence(laneway::Tensors inputs, laneway::RequestOptions options, Errands& errands);
  void* place_output(size_t position, const Shape& shape) const;
  void collect_results();
  WireTensor give_output(const Selected& selected, const laneway::Tensor& result) const;

  Service& service_;
  Admission admission_;
  Share copies_;  // the bytes of the inputs that do not lie in the body
  InferRequest request_;
  uint64_t shared_bytes_ = 0;  // that have been read from regions
  std::vector<std::shared_ptr<const Region>> regions_;
  std::vector<Selected> selected_;
  std::function<void()> on_end_;
  std::atomic<bool> is_cancelled_ = false;
  laneway::Tensors results_;
  std::exception_ptr error_;
  std::unique_ptr<laneway_future, void (*)(laneway_future*)> future_{nullptr, laneway_future_release};
};

}  // namespace lw::server
