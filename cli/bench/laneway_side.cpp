#include <map>

#include "base/paths.h"
#include "cli/bench/side.h"
#include "cli/public_tensors.h"
#include "cuda/background.h"

namespace lw::cli {
namespace {

// Generated inputs are a guess, which a model may not take.
template <typename Work>
void with_advice(const Work& work) {
  try {
    work();
  } catch (const laneway::InvalidInput& error) {
    fail(ErrorKind::InvalidInput, "{}; choose other inputs with --dim or --input", error.what());
  }
}

class LanewayCaller final : public Caller {
 public:
  LanewayCaller(const laneway::Model& model, std::vector<laneway::Tensors> requests)
      : model_(model), requests_(std::move(requests)) {}

  void call(size_t example) override {
    with_advice([&] { outputs_ = model_.run(requests_[example]); });
  }
  Tensors take_outputs() override { return share(outputs_); }

 private:
  const laneway::Model& model_;
  std::vector<laneway::Tensors> requests_;
  laneway::Tensors outputs_;
};

class LanewaySide final : public Side {
 public:
  LanewaySide(const Job& job, std::span<const Workload> workloads) : job_(job), workloads_(workloads) {}

  void load(size_t model, size_t /*threads*/) override {
    if (!runtime_) runtime_.emplace(job_.settings.for_runtime());
    if (models_.contains(model)) return;
    laneway::ModelOptions options = job_.settings.for_model();
    if (model >= job_.measured_models()) options.priority = "normal";
    models_.emplace(model, runtime_->load(path_of(job_.models[model]), options));
  }

  void warm(size_t model, const Tensors& like, size_t threads) override {
    with_advice([&] { models_.at(model).warm(named(model, like).shapes(), threads); });
  }

  std::unique_ptr<Caller> open(size_t model, size_t /*thread*/, std::span<const Tensors> examples) override {
    std::vector<laneway::Tensors> requests;
    for (const Tensors& inputs : examples) requests.push_back(named(model, inputs));
    return std::make_unique<LanewayCaller>(models_.at(model), std::move(requests));
  }

  bool is_tuning() const override { return cuda::background::is_busy(); }
  std::optional<laneway_stats> stats() const override { return runtime_->stats(); }

 private:
  laneway::Tensors named(size_t model, const Tensors& inputs) const {
    return lend(workloads_[model].signature().inputs, inputs);
  }

  const Job& job_;
  std::span<const Workload> workloads_;
  std::optional<laneway::Runtime> runtime_;
  std::map<size_t, laneway::Model> models_;
};

}  // namespace

std::unique_ptr<Side> make_laneway_side(const Job& job, std::span<const Workload> workloads) {
  return std::make_unique<LanewaySide>(job, workloads);
}

}  // namespace lw::cli
