#include "base/process.h"
#include "cli/bench/side.h"
#include "cli/public_tensors.h"

namespace lw::cli {
namespace {

class LanewayCaller final : public Caller {
 public:
  LanewayCaller(laneway::Model model, std::vector<laneway::Tensors> requests)
      : model_(std::move(model)), requests_(std::move(requests)) {}

  void call(size_t example) override { outputs_ = model_.run(requests_[example]); }
  std::vector<Tensor> take_outputs() override { return share(outputs_); }

 private:
  laneway::Model model_;
  std::vector<laneway::Tensors> requests_;
  laneway::Tensors outputs_;
};

class LanewaySide final : public Side {
 public:
  LanewaySide(const Job& job, const Signature& signature) : job_(job), signature_(signature) {}

  void load(size_t /*threads*/) override {
    if (model_) return;
    // The cpu device stands against the same build of ORT that it runs on.
    if (!job_.ort_library.empty()) set_environment_default("LANEWAY_ORT_LIBRARY", job_.ort_library);
    model_ = laneway::Runtime({.device = job_.device}).load(job_.model, {.precision = job_.precision});
  }

  std::unique_ptr<Caller> open(size_t thread, std::span<const Example> examples) override {
    std::vector<laneway::Tensors> requests;
    for (const Example& example : examples) requests.push_back(lend(signature_.inputs, example.inputs));
    if (thread == 0) model_->warm(requests[0]);
    return std::make_unique<LanewayCaller>(*model_, std::move(requests));
  }

 private:
  const Job& job_;
  const Signature& signature_;
  std::optional<laneway::Model> model_;
};

}  // namespace

std::unique_ptr<Side> make_laneway_side(const Job& job, const Signature& signature) {
  return std::make_unique<LanewaySide>(job, signature);
}

}  // namespace lw::cli
