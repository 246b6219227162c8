#pragma once

#include <map>

#include "runtime/options.h"
#include "segments/segmented_model.h"

namespace lw {

// The models that a runtime holds, by their contents. One that is loaded again shares its weights and, with the same
// options, its queue, so that its requests share batches. Safe from any thread.
class ModelRegistry {
 public:
  // A model that runs in segments queues on `host`, and its segments on the engine's scheduler.
  ModelRegistry(segments::Engine engine, std::shared_ptr<Scheduler> host)
      : engine_(std::move(engine)), host_(std::move(host)) {}

  struct Opened {
    std::shared_ptr<Scheduler> scheduler;
    std::shared_ptr<ModelQueue> queue;
  };
  Opened open(const onnx::Model& file, const ModelOptions& options);

  // The segments that requests have had to wait for.
  uint64_t variants_compiled() const { return *engine_.variants_compiled; }

  // How many there are, counting those that share weights as one.
  size_t size() const;

 private:
  // One way to run a model, and its queues.
  template <typename Loaded>
  struct Form {
    std::weak_ptr<Loaded> model;
    std::map<QueueOptions, std::weak_ptr<ModelQueue>> queues;
  };

  struct Entry {
    std::mutex loading;  // guards what follows, and makes a second loader wait for the first
    Form<const LoadedModel> whole;
    std::string why_not_whole;
    std::map<segments::FallbackMode, Form<segments::SegmentedModel>> segmented;
  };

  std::shared_ptr<Entry> entry_for(const onnx::Model& file, Precision precision);
  std::unique_ptr<LoadedModel> load_whole(onnx::Model file, Precision precision) const;
  Opened open_seeded(onnx::Model file, const ModelOptions& options) const;

  // Calls `load` unless the form has a model.
  template <typename Loaded, typename Load>
  Opened open_form(Form<Loaded>& form, const std::shared_ptr<Scheduler>& scheduler, const QueueOptions& options,
                   const Load& load) const;

  template <typename Loaded>
  std::shared_ptr<Loaded> counted(std::unique_ptr<Loaded> model) const;

  const segments::Engine engine_;
  const std::shared_ptr<Scheduler> host_;
  const std::shared_ptr<std::atomic<size_t>> size_ = std::make_shared<std::atomic<size_t>>(0);

  std::mutex mutex_;  // guards entries_
  std::map<std::pair<std::string, Precision>, std::shared_ptr<Entry>> entries_;
};

}  // namespace lw
