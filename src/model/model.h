#pragma once

#include "model/compiled_model.h"
#include "model/request_binder.h"

namespace lw {

// A loaded model, safe from any thread. It keeps alive what it needs of its runtime.
class Model {
 public:
  // `host` leads requests through stages.
  Model(model::Instance instance, std::shared_ptr<Scheduler> host);

  const Signature& signature() const { return binder_.signature(); }
  const model::Instance& instance() const { return instance_; }

  // Gives the request in the signature's order, with every output filled in.
  Request run(const NamedRequest& named) const;
  std::unique_ptr<Future> submit(const NamedRequest& named) const;
  Enqueued enqueue(void* stream, const NamedRequest& named) const;

  // The two halves of `run`, for a caller who fills in the inputs that `may_be_absent` marks.
  Request request_of(const NamedRequest& named, const std::vector<bool>* may_be_absent = nullptr) const;
  Request run(Request request, const Patience& patience) const;

  void warm(std::span<const NamedShape> shapes, size_t callers) const;
  std::vector<Tensor> allocate_outputs(const NamedRequest& named, Memory memory) const;

 private:
  struct Route {
    Scheduler& scheduler;
    const std::shared_ptr<ModelQueue>& queue;
  };

  void place_outputs(Request& request, const NamedRequest& named) const;
  void locate(Tensor& tensor, std::string_view role, std::string_view name) const;

  // Whether the model's only stage can take the request as it then is, with no walk.
  bool prepare_for_only_stage(Request& request) const;
  Route route(Request& request, Memory output_memory) const;

  const model::Instance instance_;
  const model::CompiledModel& compiled_;
  Device& device_;
  const std::shared_ptr<Scheduler> host_;
  const std::shared_ptr<ModelQueue> walked_;
  const std::shared_ptr<ModelQueue> direct_;  // of the only stage, or null
  const RequestBinder binder_;
};

}  // namespace lw
