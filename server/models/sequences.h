// Triton's sequences of requests, each on a session.
#pragma once

#include <chrono>

#include "server/config/model_config.h"
#include "server/errands.h"

namespace lw::server {

// Safe from any thread.
class Sequences : public std::enable_shared_from_this<Sequences> {
 public:
  struct Turn {
    SequenceStep step;
    laneway::Tensors inputs;
    laneway::RequestOptions options;
    std::function<void(laneway::Tensors outputs, std::exception_ptr error)> on_end;
  };

  // Throws a ConfigError where the configuration contradicts the model.
  Sequences(laneway::Model model, const ModelConfig& config, const std::vector<TensorFacts>& served_outputs);

  // A sequence's turns run in the order of these calls. Unless it throws, `on_end` is called once, on another thread.
  void add(Turn turn, Errands& errands);

  // Runs a sequence of one request, which may give controls and state too.
  void rehearse(const laneway::Tensors& inputs) const;

  void drop_idle();
  size_t size() const;

 private:
  struct Sequence {
    std::optional<laneway::Session> session;
    laneway::Tensors carried;  // the state that the next run is given
  };

  struct Line {
    std::deque<Turn> turns;  // the first is running
    std::optional<Sequence> sequence;
    std::chrono::steady_clock::time_point last_use;
  };

  using Id = std::pair<bool, std::string>;

  Sequence begin() const;
  laneway::Tensor control_tensor(const Control& control, const SequenceStep& step) const;
  laneway::Tensors advance(Sequence& sequence, const Turn& turn) const;
  laneway::Tensors take_turn(std::optional<Sequence>& sequence, const Turn& turn) const;
  void work_off(const Id& id);

  const laneway::Model model_;
  const SequenceConfig config_;
  laneway::Tensors first_state_;
  std::vector<laneway::StatePair> kept_;   // on the device
  std::vector<laneway::StatePair> shown_;  // clients may ask for these, so they pass through the host

  mutable std::mutex mutex_;  // guards lines_, but for the sequence of one that has turns
  std::map<Id, Line> lines_;
};

}  // namespace lw::server
