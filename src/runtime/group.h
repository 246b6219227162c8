// What the API calls a runtime and a model: one Runtime for each device, and a Model on each. Most have one device, to
// which they only pass calls on.
#pragma once

#include "runtime/runtime.h"
#include "state/presents.h"

namespace lw {

// Chooses a device for each request. Safe from any thread.
struct Router {
  struct Member {
    int gpu = 0;
    std::function<size_t()> in_flight;  // the requests that wait or run there, of all models
  };

  std::vector<Member> members;
  std::function<std::optional<int>(const void*)> gpu_holding;

  // The member whose memory holds the request's device tensors, if it has any. Throws WrongContext unless that is one.
  std::optional<size_t> holder_of(const NamedRequest& named) const;

  // That one, or else the first of the least loaded.
  size_t choose(const NamedRequest& named) const;
};

// Safe from any thread.
class ModelGroup {
 public:
  using Copies = std::vector<std::shared_ptr<const Model>>;

  // A lone copy needs no router.
  explicit ModelGroup(Copies copies, std::shared_ptr<const Router> router = nullptr);

  const Signature& signature() const { return copies_[0]->signature(); }

  Request run(const NamedRequest& named) const { return chosen_for(named).run(named); }
  std::unique_ptr<Future> submit(const NamedRequest& named) const { return chosen_for(named).submit(named); }

  // The caller of these two must know the GPU beforehand: that of the request's tensors, or else the first.
  Enqueued enqueue(void* stream, const NamedRequest& named) const { return holding(named).enqueue(stream, named); }
  std::vector<Tensor> allocate_outputs(const NamedRequest& named, Memory memory) const {
    return holding(named).allocate_outputs(named, memory);
  }

  void warm(std::span<const NamedShape> shapes, size_t callers) const;

  // Null unless its runs can keep a decoder's presents in pages.
  state::FeedbackRuns* feedback_runs() const { return feedback_runs_.get(); }

  // Sessions go to the GPUs in turn.
  std::unique_ptr<state::Session> open_session(const std::vector<state::NamedPair>& pairs) const;

  // Both throw Unsupported where there are several.
  const model::Instance& as_callee() const { return only_copy()->instance(); }
  const std::shared_ptr<const Model>& only_copy() const;

 private:
  const Model& chosen_for(const NamedRequest& named) const { return *copies_[router_ ? router_->choose(named) : 0]; }
  const Model& holding(const NamedRequest& named) const {
    return *copies_[router_ ? router_->holder_of(named).value_or(0) : 0];
  }

  struct Sessions {
    state::StatefulModels models;
    std::atomic<size_t> opened = 0;
  };

  Copies copies_;
  std::shared_ptr<const Router> router_;
  std::unique_ptr<Sessions> sessions_ = std::make_unique<Sessions>();
  std::unique_ptr<state::FeedbackRuns> feedback_runs_;
};

// Safe from any thread. Budgets and limits hold for each device.
class RuntimeGroup {
 public:
  struct Member {
    int gpu = 0;
    std::unique_ptr<const Runtime> runtime;
  };

  explicit RuntimeGroup(const RuntimeOptions& options);
  RuntimeGroup(std::vector<Member> members, decltype(Router::gpu_holding) gpu_holding);

  // "cuda:0,1"
  const std::string& device_name() const { return device_name_; }

  ModelGroup load(const onnx::Model& file, const ModelOptions& options) const;

  // Throws Unsupported where there are several.
  ModelGroup join(std::vector<pipeline::NamedWire> outputs) const;

  // On the first.
  Tensor allocate(Memory memory, DType dtype, const Shape& shape) const {
    return members_[0].runtime->allocate(memory, dtype, shape);
  }

  // For all, or for none.
  void set_memory_budget(size_t bytes) const;

  void trim() const;
  void synchronise() const;
  laneway_stats stats() const;

 private:
  std::vector<Member> members_;
  std::string device_name_;
  std::shared_ptr<const Router> router_;
};

}  // namespace lw
