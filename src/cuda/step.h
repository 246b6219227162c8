// The ways to run one step of a plan.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "cuda/gpu.h"

namespace lw {
class Weights;
}

namespace lw::cuda {

using plan::Sizes;

// What kernels and libraries need of a buffer's address.
constexpr size_t kLeastAlignment = 16;

struct Grid {
  int64_t blocks = 1;
  int threads = 1;
  size_t shared_bytes = 0;
  unsigned cluster = 1;
  bool is_cooperative = false;  // its blocks wait for each other, so all must be resident at once
};

struct Launch {
  plan::Frame frame;
  void* workspace = nullptr;
  CUstream stream = nullptr;
  bool follows_kernel = false;  // so that it may start before that one ends

  // If set, it is given each generated kernel in place of the stream.
  std::function<void(CUfunction, const Grid&, void** arguments)> record;
};

// A step at fixed sizes. Launching allocates no device memory, and is safe from any thread.
struct Launcher {
  std::string name;
  std::function<void(const Launch&)> launch;  // empty where the result has no elements
  size_t workspace_bytes = 0;

  // Of cuDNN's handle, if it uses that. The handle's own event and streams stay part of a capture until it ends, and
  // the driver can crash if they are used elsewhere meanwhile. So whoever captures holds this to the end.
  std::recursive_mutex* handle_mutex = nullptr;

  bool has_prologue = false;  // and so does the work of the step before. A step's launchers at the same sizes agree
};

// What the steps of one model share.
struct Environment {
  Gpu& gpu;
  codegen::Target target;
  const plan::Plan& plan;
  const Weights& weights;
};

// One form of a step's generated kernel, which is compiled when it is first needed. Safe from any thread.
class Form {
 public:
  Form(const Environment& environment, std::function<codegen::Source()> generate, size_t most_shared_bytes = 0)
      : environment_(environment), generate_(std::move(generate)), most_shared_bytes_(most_shared_bytes) {}

  const codegen::Source& source() const;
  CUfunction function() const;
  const codegen::Target& target() const { return environment_.target; }

 private:
  const Environment environment_;
  const std::function<codegen::Source()> generate_;
  const size_t most_shared_bytes_;

  mutable std::mutex generating_;  // not call_once, which on some platforms hangs after an exception
  mutable std::optional<codegen::Source> source_;
  mutable std::mutex loading_;  // guards kernel_
  mutable Kernel kernel_;
  mutable std::atomic<CUfunction> function_ = nullptr;
};

using SharedForm = std::shared_ptr<const Form>;

// Launches a form with its generated arguments, after `parameters` if the kernel has any.
using KernelLaunch = std::function<void(const Launch&, void* parameters)>;
KernelLaunch bind_form(const SharedForm& form, const Sizes& sizes, const Grid& grid);

// The passes of one step, each with its parameters.
template <typename Parameters>
std::function<void(const Launch&)> in_turn(std::vector<std::pair<KernelLaunch, Parameters>> passes) {
  return [passes = std::move(passes)](Launch where) {
    for (const auto& [launch, sized] : passes) {
      Parameters parameters = sized;
      launch(where, &parameters);
      where.follows_kernel = true;
    }
  };
}

// Compiles the distinct kernels side by side, until `should_stop`.
void load_forms(const std::vector<SharedForm>& forms, size_t most_threads, const std::function<bool()>& should_stop);

struct Candidate {
  std::string name;                                // the same in every process, for the same libraries
  std::function<std::optional<Launcher>()> build;  // nothing if a library turns out to refuse it
  SharedForm form;                                 // null for a library's
  bool is_promising = true;                        // or else right, but not worth compiling and timing at these sizes
};

// A step has one or more forms. The first tier's are compiled on loading, and between them serve any sizes.
class Step {
 public:
  explicit Step(const Environment& environment) : environment_(environment) {}
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  virtual std::vector<size_t> first_tier() const = 0;

  // By rule of thumb, with no compile and no search.
  virtual Launcher first_choice(const Sizes& sizes) const = 0;

  // Equal for steps that are bound to tune alike; empty if there is nothing to choose.
  virtual std::string tuning_key(const Sizes& /*sizes*/) const { return {}; }
  virtual std::vector<Candidate> own_candidates(const Sizes& /*sizes*/) const { return {}; }

  // Loads the library, and gives none if it is missing.
  virtual std::vector<Candidate> library_candidates(const Sizes& /*sizes*/) const { return {}; }

  const SharedForm& form_at(size_t position) const { return forms_[position]; }

 protected:
  void add_form(std::function<codegen::Source()> generate, size_t most_shared_bytes = 0);
  const Environment& environment() const { return environment_; }

  // The first form's text and arguments, with `numbers`.
  std::string key_of(const Sizes& sizes, const std::vector<int64_t>& numbers) const;

 private:
  Environment environment_;
  std::vector<SharedForm> forms_;
};

// `kernel`, `gemm` and `attention` must outlive the step.
std::unique_ptr<Step> make_loop_step(const Environment& environment, const plan::Kernel& kernel);
std::unique_ptr<Step> make_gemm_step(const Environment& environment, const plan::Gemm& gemm);
std::unique_ptr<Step> make_attention_step(const Environment& environment, const plan::Attention& attention);

void launch_kernel(CUfunction function, const Grid& grid, CUstream stream, bool starts_early, void** arguments);

}  // namespace lw::cuda
