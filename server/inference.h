#pragma once

#include <functional>

#include "server/service.h"

namespace lw::server {

// One inference request, from its first bytes to its answer. It belongs to one thread, which it never makes wait for
// the device. It is counted when it is destroyed, as cancelled unless `conclude` has said otherwise.
class Inference {
 public:
  explicit Inference(Service& service) : service_(service), copies_(service.buffered_bytes) {}
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;
  ~Inference();

  // Before the body is read, so that an overloaded server spends little on it.
  void choose_model(const Call& call);

  // After `choose_model`.
  const ModelFacts& model() const { return served_->facts; }

  // Unless this throws, `on_end` is called once, on any thread. It must be brief, and only wake this object's thread.
  void start(InferRequest request, const Bytes& body, std::function<void()> on_end);

  // Withdraws it, if it has not reached the device.
  void cancel() { laneway_future_cancel(future_.get()); }

  // After `on_end`.
  InferResponse finish();

  void conclude(Status status) { outcome_.status = status; }

 private:
  struct Selected {
    size_t index;  // among the outputs that are served
    bool is_binary;
    uint64_t classes = 0;
  };

  [[noreturn]] void refuse_overload() const;
  void select_outputs();

  Service& service_;
  const Clock::time_point arrival_ = Clock::now();
  Outcome outcome_;
  std::shared_ptr<const ServedModel> served_;
  std::optional<Share> place_;  // in the model's queue
  Share copies_;                // the bytes of the inputs that do not lie in the body
  InferRequest request_;
  std::vector<Selected> selected_;
  std::function<void()> on_end_;
  std::unique_ptr<laneway_future, void (*)(laneway_future*)> future_{nullptr, laneway_future_release};
};

}  // namespace lw::server
