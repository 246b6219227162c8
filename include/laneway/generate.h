/* Generating tokens in Laneway's C API, from a folder as optimum or onnxruntime-genai exports it.
 * docs/generation.md has the rules. */
#ifndef LANEWAY_GENERATE_H
#define LANEWAY_GENERATE_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <laneway/laneway.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct laneway_generator laneway_generator;
typedef struct laneway_generation laneway_generation;

/* Loads the folder's models, each with these options of laneway_model_load. */
LANEWAY_API laneway_status laneway_generator_create(const laneway_runtime* runtime, const char* folder,
                                                    const laneway_option* options, size_t option_count,
                                                    laneway_generator** generator);
LANEWAY_API void laneway_generator_release(laneway_generator* generator);

/* A new handle to the folder's encoder, or NULL if it has none. */
LANEWAY_API laneway_status laneway_generator_encoder(const laneway_generator* generator, laneway_model** encoder);

/* A field that is 0 has its default, except for max_new_tokens. */
typedef struct laneway_generation_options {
  size_t struct_size; /* sizeof(laneway_generation_options), so that later releases can add fields */
  int64_t max_new_tokens;

  double temperature;        /* by default the likeliest token is taken, and top_k, top_p and seed do nothing */
  int64_t top_k;             /* a draw is among so many of the likeliest tokens; by default all */
  double top_p;              /* and of those, among the fewest whose probabilities reach this; 1 by default */
  const uint64_t* seed;      /* by default the system draws one */
  double repetition_penalty; /* by default the folder's, else 1 */
  int64_t beams;             /* with more than 1, the tokens come when the search has ended */

  const int64_t* suppress_tokens; /* beside the folder's */
  size_t suppress_token_count;
  const int64_t* stop_tokens; /* in place of the folder's, unless it is NULL */
  size_t stop_token_count;
} laneway_generation_options;

/* Runs the encoder, if the folder has one: on the inputs of `request`, and the prompt then starts the decoder; or, if
 * it has none, on the prompt. `request` may be NULL, and names no outputs. Nothing is borrowed once this returns. */
LANEWAY_API laneway_status laneway_generation_start(const laneway_generator* generator, const int64_t* prompt,
                                                    size_t prompt_length, const laneway_request* request,
                                                    const laneway_generation_options* options,
                                                    laneway_generation** generation);

/* Gives the next token, from a batch with other callers' if there are any. It gives -1 after a stop token, after
 * max_new_tokens, and after a failure. `should_cancel` is as in laneway_request, and may be NULL. */
LANEWAY_API laneway_status laneway_generation_next(laneway_generation* generation, int (*should_cancel)(void* context),
                                                   void* cancel_context, int64_t* token);
LANEWAY_API void laneway_generation_release(laneway_generation* generation);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
