/* Pipelines in Laneway's C API: models, steps and functions that are joined by device tensors.
 *
 * A wire stands for a tensor that each request will have. Start from inputs, connect them to steps, models and
 * functions, and name the wires that are wanted. The result is a laneway_model. docs/pipelines.md has the rules.
 *
 * Wires never change, belong to no runtime, and keep alive all that they come from. */
#ifndef LANEWAY_PIPELINE_H
#define LANEWAY_PIPELINE_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <laneway/laneway.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct laneway_wire laneway_wire;
typedef struct laneway_call laneway_call;

/* A size of -1 is free. */
LANEWAY_API laneway_status laneway_wire_input(const char* name, laneway_dtype dtype, const int64_t* shape, size_t rank,
                                              laneway_wire** wire);

/* An input that is one uint8 image of any size: [height, width], or [height, width, channels] with 1, 3 or 4. */
LANEWAY_API laneway_status laneway_wire_image(const char* name, laneway_wire** wire);

/* `output_count` must be the step's own. A list of numbers has commas: a size is "height,width".
 *   step         inputs -> outputs                                  options, with their defaults
 *   letterbox    frame -> image, placement                          size; fill=114
 *   resize       frame -> image, placement                          size
 *   crop         frame, boxes -> images                             size
 *   normalize    images -> pixels                                   scale=1/255 mean=0 std=1 swap_channels=false
 *                                                                   layout=nchw dtype=float32
 *   decode_yolo  output -> boxes, scores, classes                   version=8
 *   decode_detr  logits, boxes -> boxes, scores, classes            size
 *   nms          boxes, scores, classes -> the same, and count      score_threshold=0.25 iou_threshold=0.45
 *                                                                   max_detections=100 by_class=true
 *   to_frame     boxes, placement -> boxes
 *   softmax      scores -> probabilities
 *   top_k        scores -> values, indices                          k */
LANEWAY_API laneway_status laneway_wire_step(const char* step, const laneway_option* options, size_t option_count,
                                             const laneway_wire* const* inputs, size_t input_count,
                                             laneway_wire** outputs, size_t output_count);

/* Inputs and outputs are in the model's order, and `outputs` has room for all. The model may be a pipeline. */
LANEWAY_API laneway_status laneway_wire_model(const laneway_model* model, const laneway_wire* const* inputs,
                                              size_t input_count, laneway_wire** outputs);

typedef struct laneway_function {
  size_t struct_size; /* sizeof(laneway_function), so that later releases can add fields */
  const char* name;   /* for messages */

  /* Called once for each request, from any thread and from several at once. Any result but LANEWAY_OK fails that
   * request. `call` lasts until it returns. */
  laneway_status (*run)(void* context, laneway_call* call);
  void* context;

  /* NULL, or called once, from any thread, when nothing needs `context`; also if laneway_wire_function fails. */
  void (*release)(void* context);

  const laneway_dtype* output_types;
  size_t output_count;
  int on_device; /* whether it takes its inputs in device memory rather than the host's */
} laneway_function;

LANEWAY_API laneway_status laneway_wire_function(const laneway_function* function, const laneway_wire* const* inputs,
                                                 size_t input_count, laneway_wire** outputs);

LANEWAY_API void laneway_wire_release(laneway_wire* wire);

/* That of the pipeline, such as "cuda:0". */
LANEWAY_API const char* laneway_call_device(const laneway_call* call);

/* A new handle to a tensor that is complete. The function may keep it, and must not change it. */
LANEWAY_API laneway_status laneway_call_input(const laneway_call* call, size_t index, laneway_tensor** tensor);

/* Copies a tensor that is complete, from any kind of memory. Call it on the function's own thread. */
LANEWAY_API laneway_status laneway_call_set_output(laneway_call* call, size_t index, const laneway_tensor* tensor);

/* The message for the status that the function is about to return. */
LANEWAY_API void laneway_call_set_error(laneway_call* call, const char* message);

typedef struct laneway_named_wire {
  const char* name;
  const laneway_wire* wire;
} laneway_named_wire;

/* Compiles the steps. The pipeline's inputs are those that these wires come from, in the order they were made. Its
 * models must be this runtime's. */
LANEWAY_API laneway_status laneway_pipeline_create(const laneway_runtime* runtime, const laneway_named_wire* outputs,
                                                   size_t output_count, laneway_model** pipeline);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
