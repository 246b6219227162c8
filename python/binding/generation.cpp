#include "generation.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

namespace lw::python {
namespace {

using Tokens = std::vector<int64_t>;

struct Generation {
  std::optional<int64_t> next(nb::handle is_cancelled) const {
    check_process(needs_gpu);
    Interruption interruption(is_cancelled);
    int64_t token = -1;
    const laneway_status status = without_gil(
        [&] { return laneway_generation_next(handle.get(), Interruption::has_come, &interruption, &token); });
    interruption.rethrow();
    check(status);
    return token < 0 ? std::nullopt : std::optional(token);
  }

  std::unique_ptr<laneway_generation, Releaser<laneway_generation_release, true>> handle;
  bool needs_gpu = true;
};

struct GenerationOptions {
  int64_t max_new_tokens = 0;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 0;
  std::optional<uint64_t> seed;
  double repetition_penalty = 0;
  int64_t beams = 0;
  Tokens suppress_tokens;
  std::optional<Tokens> stop_tokens;

  laneway_generation_options view() const {
    static constexpr int64_t kNone = 0;
    laneway_generation_options options{sizeof(options),
                                       max_new_tokens,
                                       temperature,
                                       top_k,
                                       top_p,
                                       seed ? &*seed : nullptr,
                                       repetition_penalty,
                                       beams,
                                       suppress_tokens.data(),
                                       suppress_tokens.size()};
    if (!stop_tokens) return options;
    options.stop_tokens = stop_tokens->empty() ? &kNone : stop_tokens->data();
    options.stop_token_count = stop_tokens->size();
    return options;
  }
};

Generation start(const Generator& generator, const Tokens& prompt, nb::handle inputs,
                 const GenerationOptions& options) {
  check_process(generator.needs_gpu);
  Interruption interruption;
  std::optional<Operands> operands;
  laneway_request request{
      .struct_size = sizeof(request), .should_cancel = Interruption::has_come, .cancel_context = &interruption};
  if (!inputs.is_none()) {
    if (generator.encoder.is_none()) raise(LANEWAY_INVALID_INPUT, "inputs are an encoder's, and this model has none");
    request = operands.emplace(nb::cast<const Model&>(generator.encoder), inputs, nb::none(), nb::none())
                  .request({}, interruption);
    operands->after.wait();
  }
  const laneway_generation_options given = options.view();
  laneway_generation* started = nullptr;
  const laneway_status status = without_gil([&] {
    return laneway_generation_start(generator.handle.get(), prompt.data(), prompt.size(), &request, &given, &started);
  });
  Generation generation{decltype(Generation::handle)(started), generator.needs_gpu};
  interruption.rethrow();
  check(status);
  return generation;
}

}  // namespace

void bind_generation(nb::module_& module) {
  using nb::arg;
  nb::class_<GenerationOptions>(module, "GenerationOptions")
      .def(nb::init<int64_t, double, int64_t, double, std::optional<uint64_t>, double, int64_t, Tokens,
                    std::optional<Tokens>>(),
           arg("max_new_tokens"), arg("temperature"), arg("top_k"), arg("top_p"), arg("seed").none(),
           arg("repetition_penalty"), arg("beams"), arg("suppress_tokens"), arg("stop_tokens").none());
  nb::class_<Generation>(module, "Generation").def("next", &Generation::next, arg("is_cancelled") = nb::none());
  nb::class_<Generator>(module, "Generator")
      .def_ro("encoder", &Generator::encoder)
      .def("start", start, arg("prompt"), arg("inputs").none(), arg("options"));
}

}  // namespace lw::python
