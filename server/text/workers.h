// Tokenizers and chat templates are Python's libraries. They run in processes of their own, so that they share no
// lock, and a template that never ends costs only its own request.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "server/options.h"

namespace lw::server {

// All that a worker needs of a model's folder, which may have changed since.
struct TextFiles {
  uint64_t number = 0;
  std::string contents;
};

// A process starts when all the others are busy. Safe from any thread.
class TextWorkers {
 public:
  explicit TextWorkers(Seconds patience);
  TextWorkers(const TextWorkers&) = delete;
  TextWorkers& operator=(const TextWorkers&) = delete;
  ~TextWorkers();

  // Calls a function of worker.py, for the model that `files` stand for, if any. Throws a Failure.
  nlohmann::json call(const char* function, nlohmann::json arguments, const std::shared_ptr<const TextFiles>& files);

 private:
  class Worker;

  std::unique_ptr<Worker> take();
  void give_back(std::unique_ptr<Worker> worker);

  const Seconds patience_;
  std::mutex mutex_;  // guards what follows
  std::condition_variable given_back_;
  std::vector<std::unique_ptr<Worker>> idle_;
  int spare_places_;
};

}  // namespace lw::server
