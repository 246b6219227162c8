#pragma once

#include <memory>
#include <vector>

#include "pipeline/callee.h"
#include "runtime/request_binder.h"
#include "scheduler/scheduler.h"

namespace lw {

// A loaded model, safe from any thread. It keeps alive what it needs of its runtime.
class Model {
 public:
  Model(std::shared_ptr<Device> device, std::shared_ptr<Scheduler> scheduler, std::shared_ptr<ModelQueue> queue,
        std::shared_ptr<RandomKeys> random_keys = std::make_shared<RandomKeys>());

  const Signature& signature() const { return binder_.signature(); }

  // Gives the request in the signature's order, with every output filled in.
  Request run(const NamedRequest& named) const;
  std::unique_ptr<Future> submit(const NamedRequest& named) const;

  Enqueued enqueue(void* stream, const NamedRequest& named) const;

  void warm(std::span<const NamedShape> shapes, size_t callers) const;
  std::vector<Tensor> allocate_outputs(const NamedRequest& named, Memory memory) const;

  pipeline::Callee as_callee() const { return {device_, scheduler_, queue_, random_keys_}; }

 private:
  Request request_of(const NamedRequest& named) const;
  Request located(const NamedRequest& named) const;
  void locate(Tensor& tensor, std::string_view role, std::string_view name) const;
  const Executable& executable() const { return *queue_->model->executable; }

  std::shared_ptr<Device> device_;
  std::shared_ptr<Scheduler> scheduler_;
  std::shared_ptr<ModelQueue> queue_;
  std::shared_ptr<RandomKeys> random_keys_;
  RequestBinder binder_;
};

}  // namespace lw
