#include <laneway/generate.h>

#include "base/paths.h"
#include "generate/generation.h"
#include "runtime/c_boundary.h"

using namespace lw::c_boundary;

struct laneway_generator {
  std::shared_ptr<const lw::RuntimeGroup> shared_runtime;  // as in laneway_model
  std::shared_ptr<lw::generate::Generator> generator;
};

struct laneway_generation {
  std::shared_ptr<const lw::RuntimeGroup> shared_runtime;
  lw::generate::Generation generation;
};

namespace {

lw::generate::Tokens read_tokens(const int64_t* tokens, size_t count, const char* name) {
  const std::span given = read_array(tokens, count, name);
  return {given.begin(), given.end()};
}

lw::generate::Options read_generation_options(const laneway_generation_options& given,
                                              const lw::generate::Folder& folder) {
  check_struct_size("generation_options", given.struct_size, sizeof(given));
  const auto or_else = [](auto value, auto fallback) { return value == 0 ? fallback : value; };
  return {.max_new_tokens = given.max_new_tokens,
          .beams = or_else(given.beams, int64_t{1}),
          .sampling = {.temperature = given.temperature,
                       .top_k = given.top_k,
                       .top_p = or_else(given.top_p, 1.0),
                       .repetition_penalty = or_else(given.repetition_penalty, folder.repetition_penalty),
                       .seed = given.seed != nullptr ? *given.seed : lw::RandomKeys().next().seed},
          .suppressed = read_tokens(given.suppress_tokens, given.suppress_token_count, "suppress_tokens"),
          .stop_tokens = given.stop_tokens == nullptr
                             ? folder.stop_tokens
                             : read_tokens(given.stop_tokens, given.stop_token_count, "stop_tokens")};
}

}  // namespace

laneway_status laneway_generator_create(const laneway_runtime* runtime, const char* folder,
                                        const laneway_option* options, size_t option_count,
                                        laneway_generator** generator) {
  return create(generator, "generator", [&] {
    const laneway_runtime& owner = *not_null(runtime, "runtime");
    const lw::ModelOptions parsed = lw::parse_model_options(read_options(options, option_count));
    const auto load = [&](const std::filesystem::path& path) {
      return owner.runtime->load(lw::onnx::read_file(path, lw::path_of(parsed.external_data_folder)), parsed)
          .only_copy();
    };
    return new laneway_generator{
        owner.is_shared ? owner.runtime : nullptr,
        std::make_shared<lw::generate::Generator>(lw::path_of(not_null(folder, "folder")), load)};
  });
}

void laneway_generator_release(laneway_generator* generator) { delete generator; }

laneway_status laneway_generator_encoder(const laneway_generator* generator, laneway_model** encoder) {
  return create(encoder, "encoder", [&] {
    const std::shared_ptr<const lw::Model>& model = not_null(generator, "generator")->generator->encoder;
    return model ? new laneway_model(generator->shared_runtime, lw::ModelGroup({model})) : nullptr;
  });
}

laneway_status laneway_generation_start(const laneway_generator* generator, const int64_t* prompt, size_t prompt_length,
                                        const laneway_request* request, const laneway_generation_options* options,
                                        laneway_generation** generation) {
  return create(generation, "generation", [&] {
    const laneway_generator& owner = *not_null(generator, "generator");
    const lw::NamedRequest inputs = request == nullptr ? lw::NamedRequest() : read_request(request);
    if (!inputs.outputs.empty()) lw::fail(lw::ErrorKind::InvalidArgument, "a generation's request names no outputs");
    return new laneway_generation{owner.shared_runtime,
                                  {owner.generator, read_tokens(prompt, prompt_length, "prompt"), inputs,
                                   read_generation_options(*not_null(options, "options"), owner.generator->folder)}};
  });
}

laneway_status laneway_generation_next(laneway_generation* generation, int (*should_cancel)(void*),
                                       void* cancel_context, int64_t* token) {
  return create(token, "token", [&] {
    const laneway_request asking{
        .struct_size = sizeof(asking), .should_cancel = should_cancel, .cancel_context = cancel_context};
    return not_null(generation, "generation")->generation.next(read_request(&asking).patience).value_or(-1);
  });
}

void laneway_generation_release(laneway_generation* generation) { delete generation; }
