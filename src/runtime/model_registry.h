#pragma once

#include <map>
#include <mutex>

#include "model/from_onnx.h"
#include "runtime/options.h"

namespace lw {

// The models that a runtime holds, by their contents. One that is loaded again is compiled once, and with the same
// options its requests share batches. Safe from any thread.
class ModelRegistry {
 public:
  explicit ModelRegistry(model::Engine engine) : engine_(std::move(engine)) {}

  std::shared_ptr<const model::CompiledModel> open(const onnx::Model& file, const ModelOptions& options);

  // How many there are, counting the loads of one model as one.
  size_t size() const { return *size_; }

 private:
  struct Entry {
    std::mutex loading;  // guards what follows, and makes a second loader wait for the first
    std::map<model::FallbackMode, std::weak_ptr<const model::CompiledModel>> compiled;
  };

  std::shared_ptr<Entry> entry_for(const onnx::Model& file, const ModelOptions& options);
  std::shared_ptr<const model::CompiledModel> compile(onnx::Model file, const ModelOptions& options) const;

  const model::Engine engine_;
  const std::shared_ptr<std::atomic<size_t>> size_ = std::make_shared<std::atomic<size_t>>(0);

  std::mutex mutex_;  // guards entries_
  std::map<std::tuple<std::string, Precision, bool, std::optional<OnDemand>>, std::shared_ptr<Entry>> entries_;
};

}  // namespace lw
