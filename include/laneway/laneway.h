/* Laneway's C API: the only symbols that the library exports.
 *
 * Every function may be called from any thread. A function that returns laneway_status leaves its results untouched
 * when it fails, and laneway_last_error() then gives the cause. Handles may be released in any order, and releasing
 * NULL does nothing. Strings are UTF-8. */
#ifndef LANEWAY_LANEWAY_H
#define LANEWAY_LANEWAY_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(LANEWAY_BUILDING_LIBRARY)
#define LANEWAY_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define LANEWAY_API __attribute__((visibility("default")))
#else
#define LANEWAY_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum laneway_status {
  LANEWAY_OK = 0,
  LANEWAY_INVALID_ARGUMENT = 1,   /* an unknown option, a null pointer, a call that makes no sense */
  LANEWAY_FILE_ERROR = 2,         /* a file is missing or cannot be read */
  LANEWAY_INVALID_MODEL = 3,      /* not ONNX, truncated, or at odds with itself */
  LANEWAY_UNSUPPORTED = 4,        /* valid, but this device cannot do it */
  LANEWAY_INVALID_INPUT = 5,      /* a tensor with a wrong name, type, rank or size, or an index out of range */
  LANEWAY_OUT_OF_MEMORY = 6,      /* host or device, or the budget */
  LANEWAY_DEVICE_UNAVAILABLE = 7, /* no such GPU, or a driver or library is missing */
  LANEWAY_DEVICE_ERROR = 8,       /* the driver or a library failed */
  LANEWAY_WRONG_CONTEXT = 9,      /* a stream or pointer from another CUDA context */
  LANEWAY_CANCELLED = 10,
  LANEWAY_INTERNAL_ERROR = 11, /* a bug in Laneway */
  LANEWAY_DEADLINE_EXCEEDED = 12
} laneway_status;

/* The numbers of element types are ONNX's. */
typedef enum laneway_dtype {
  LANEWAY_FLOAT32 = 1,
  LANEWAY_UINT8 = 2,
  LANEWAY_INT8 = 3,
  LANEWAY_UINT16 = 4,
  LANEWAY_INT16 = 5,
  LANEWAY_INT32 = 6,
  LANEWAY_INT64 = 7,
  LANEWAY_BOOL = 9,
  LANEWAY_FLOAT16 = 10,
  LANEWAY_FLOAT64 = 11,
  LANEWAY_UINT32 = 12,
  LANEWAY_UINT64 = 13,
  LANEWAY_BFLOAT16 = 16,

  /* Only ONNX Runtime computes with the rest. An element of 8 bits or fewer takes one byte, and lies in its low bits.
   */
  LANEWAY_STRING = 8,
  LANEWAY_FLOAT8_E4M3FN = 17,
  LANEWAY_FLOAT8_E4M3FNUZ = 18,
  LANEWAY_FLOAT8_E5M2 = 19,
  LANEWAY_FLOAT8_E5M2FNUZ = 20,
  LANEWAY_UINT4 = 21,
  LANEWAY_INT4 = 22,
  LANEWAY_FLOAT8_E8M0FNU = 24,
  LANEWAY_UINT2 = 25,
  LANEWAY_INT2 = 26,

  /* Containers, which hold other tensors: see laneway_tensor_create_container. */
  LANEWAY_SEQUENCE = 128,
  LANEWAY_MAP = 129,
  LANEWAY_OPTIONAL = 130
} laneway_dtype;

/* On a runtime without a GPU, all three are ordinary host memory. */
typedef enum laneway_memory {
  LANEWAY_MEMORY_HOST = 0,
  LANEWAY_MEMORY_PINNED = 1,
  LANEWAY_MEMORY_DEVICE = 2
} laneway_memory;

typedef struct laneway_runtime laneway_runtime;
typedef struct laneway_model laneway_model;
typedef struct laneway_tensor laneway_tensor;
typedef struct laneway_future laneway_future;
typedef struct laneway_ticket laneway_ticket;
typedef struct laneway_session laneway_session;

typedef struct laneway_option {
  const char* name;
  const char* value;
} laneway_option;

LANEWAY_API const char* laneway_version(void);

/* The message of this thread's latest failure. It stays valid until the thread's next failure. */
LANEWAY_API const char* laneway_last_error(void);

/* How many NVIDIA GPUs the process can see; 0 without a driver. It creates no context on any. */
LANEWAY_API int laneway_gpu_count(void);

/* Runtimes */

/* Options. A size is a number of bytes, or has a unit: "2GiB", "1.5 GB".
 *   device         auto (default), cuda, cuda:N, cuda:0,1, cuda:all, cpu, ort:PROVIDER, reference
 *   memory_budget  a size: the most device memory for all that the runtime holds; no limit by default
 *   pinned_budget  a size: the most pinned host memory; 2GiB by default
 *   max_lanes      how many batches may execute at once
 *   max_queue      how many submitted requests may wait for each model before submit blocks; 1024 by default
 *   graphs         when CUDA graphs are built: on (default), load (only while loading and warming), off
 *   ort_library    the path of the ONNX Runtime library, for cpu and ort:PROVIDER
 *   trace          a file that gets a timeline for Perfetto; LANEWAY_TRACE by default
 *   tf32           true makes reference round where a GPU does, for tests; false by default
 *   provider.KEY   the option KEY of ort:PROVIDER's provider
 *   shared         true gives the runtime that all such handles for the device share, as do ONNX Runtime's plugin and
 *                  the drop-ins; it has the other options of the first. Its budget is the least memory_budget of the
 *                  handles that live, or whose models do; else LANEWAY_MEMORY_BUDGET; else the sum of their shares
 *   memory_share   with shared: a size that this handle adds to that sum; 0 lifts the sum while it lives */
LANEWAY_API laneway_status laneway_runtime_create(const laneway_option* options, size_t option_count,
                                                  laneway_runtime** runtime);
LANEWAY_API void laneway_runtime_release(laneway_runtime* runtime);

/* The device in use, such as "cuda:0"; never "auto". */
LANEWAY_API const char* laneway_runtime_device(const laneway_runtime* runtime);

/* Replaces the budget; 0 lifts it. It fails with LANEWAY_OUT_OF_MEMORY if what is loaded and held would not fit. */
LANEWAY_API laneway_status laneway_runtime_set_memory_budget(const laneway_runtime* runtime, uint64_t bytes);

/* Gives back the device and pinned memory that no request is using. */
LANEWAY_API laneway_status laneway_runtime_trim(const laneway_runtime* runtime);

/* Waits for all the streams of the runtime's GPU. */
LANEWAY_API laneway_status laneway_runtime_synchronize(const laneway_runtime* runtime);

enum { LANEWAY_BATCH_SIZE_BUCKETS = 8 };

/* Counts and times run from the runtime's creation, and cover run and submit. */
typedef struct laneway_stats {
  size_t struct_size; /* set it to sizeof(laneway_stats), so that later releases can add fields */

  uint64_t memory_budget; /* 0 for none */
  uint64_t device_bytes;  /* the sum of the five kinds below */
  uint64_t peak_device_bytes;
  uint64_t weight_bytes;
  uint64_t arena_bytes; /* inputs, intermediates, outputs and the libraries' workspaces */
  uint64_t tuning_bytes;
  uint64_t tensor_bytes;       /* device tensors that callers and sessions hold, and the arenas of callers' graphs */
  uint64_t reserve_bytes;      /* set aside for graphs and code */
  uint64_t reserve_used_bytes; /* what graphs and code have taken, by the driver's figure */
  uint64_t pinned_budget;
  uint64_t pinned_bytes;

  uint64_t models; /* that share no weights with each other */
  uint64_t lanes;
  uint64_t queued;  /* requests that wait now */
  uint64_t running; /* requests that have started and not ended */

  uint64_t succeeded;
  uint64_t failed; /* after they started */
  uint64_t cancelled;
  uint64_t expired;
  uint64_t split; /* requests that ran in parts, to fit the budget */

  uint64_t batches;
  uint64_t batch_sizes[LANEWAY_BATCH_SIZE_BUCKETS]; /* batches of 1, 2, 3-4, 5-8, ..., and over 64 requests */
  double mean_batch_size;
  double queue_seconds_mean;
  double queue_seconds_p50; /* the percentiles are right to within a fifth */
  double queue_seconds_p99;
  double queue_seconds_max;

  uint64_t variants_compiled; /* kernels and stages that a request had to wait for */
  uint64_t shapes_tuned;
  uint64_t graphs; /* that exist now */
} laneway_stats;

LANEWAY_API laneway_status laneway_runtime_stats(const laneway_runtime* runtime, laneway_stats* stats);

/* Tensors: dense and row-major. */

/* NumPy's name, such as "float32"; "unknown" for a number that is no element type. */
LANEWAY_API const char* laneway_dtype_name(laneway_dtype dtype);

/* Allocates an uninitialised tensor. `runtime` may be NULL for LANEWAY_MEMORY_HOST. */
LANEWAY_API laneway_status laneway_tensor_create(const laneway_runtime* runtime, laneway_memory memory,
                                                 laneway_dtype dtype, const int64_t* shape, size_t rank,
                                                 laneway_tensor** tensor);

/* Borrows host, pinned or device memory, which must outlive every request that uses it. */
LANEWAY_API laneway_status laneway_tensor_wrap(void* data, laneway_dtype dtype, const int64_t* shape, size_t rank,
                                               laneway_tensor** tensor);

/* The first `bytes` of another process's allocation on the GPU numbered `gpu`, as a uint8 vector. `handle` is its
 * cudaIpcMemHandle_t. It is not counted against any budget. */
LANEWAY_API laneway_status laneway_tensor_open_ipc(int gpu, const void* handle, size_t handle_bytes, size_t bytes,
                                                   laneway_tensor** tensor);

/* An element of a LANEWAY_STRING tensor. In a tensor, a null byte follows it. */
typedef struct laneway_string {
  const char* data;
  size_t size;
} laneway_string;

/* Copies one string for each element. laneway_tensor_data gives them as laneway_string, which must not be changed. */
LANEWAY_API laneway_status laneway_tensor_create_strings(const laneway_string* strings, const int64_t* shape,
                                                         size_t rank, laneway_tensor** tensor);

/* A container shares the memory of its items. It has no data of its own, and its shape is [count].
 *   LANEWAY_SEQUENCE  any number of items
 *   LANEWAY_MAP       two vectors of one length: the keys, then the values
 *   LANEWAY_OPTIONAL  no item: a value that is absent. One that is present is given and returned as itself */
LANEWAY_API laneway_status laneway_tensor_create_container(laneway_dtype kind, const laneway_tensor* const* items,
                                                           size_t count, laneway_tensor** tensor);

/* A new handle to an item of a container. */
LANEWAY_API laneway_status laneway_tensor_item(const laneway_tensor* container, size_t index, laneway_tensor** item);

LANEWAY_API void laneway_tensor_release(laneway_tensor* tensor);

/* A decoder's `present` that a run has allocated in device memory may lie in pages, from where this copies it once. If
 * there is no room for that it gives NULL, and laneway_last_error says so. */
LANEWAY_API void* laneway_tensor_data(const laneway_tensor* tensor);

LANEWAY_API size_t laneway_tensor_bytes(const laneway_tensor* tensor);
LANEWAY_API laneway_dtype laneway_tensor_dtype(const laneway_tensor* tensor);
LANEWAY_API size_t laneway_tensor_rank(const laneway_tensor* tensor);
LANEWAY_API const int64_t* laneway_tensor_shape(const laneway_tensor* tensor);

/* Models */

/* An input or output as the file declares it, with what loading has inferred. It lives as long as its model handle. */
typedef struct laneway_tensor_info {
  const char* name;
  laneway_dtype dtype;
  int32_t rank;                 /* -1 where the file does not say */
  const int64_t* shape;         /* -1 for a free dimension */
  const char* const* dim_names; /* "" for a dimension without a name */

  /* For a container, whose own rank is -1: what a sequence or an optional holds, or a map's values. Otherwise NULL. */
  const struct laneway_tensor_info* element;
  laneway_dtype key_dtype; /* of a map */
} laneway_tensor_info;

/* A model that the runtime holds already, at the same precision, shares its weights. Options:
 *   precision      default (the model's types, TF32 allowed), fp32, fp16, bf16
 *   priority       low, normal (default), high
 *   max_batch      the most rows that requests are merged into; 64 by default, and 1 turns batching off
 *   deterministic  false (default), or true: no batching, splitting or tuning, so that equal inputs give equal bits
 *   fallback       on: operators that the engine lacks run on ONNX Runtime's CPU provider; off: they are an error.
 *                  late: an error while loading, but they fall back if a request is the first to find them.
 *                  By default LANEWAY_FALLBACK, else on
 *   seed           a whole number below 2^64. Handles with one seed give the same random numbers, run for run. By
 *                  default the system draws one
 *   external_data_folder  where a model in memory finds its external data
 *   on_demand      true lets its weights leave the device while it is idle and the room is needed. Its next request
 *                  brings them back. false by default; it has no effect on cpu and ort:PROVIDER
 *   idle_timeout   with on_demand: the seconds without a request after which they leave anyway */
LANEWAY_API laneway_status laneway_model_load(const laneway_runtime* runtime, const char* path,
                                              const laneway_option* options, size_t option_count,
                                              laneway_model** model);

/* As laneway_model_load, for a model in memory. The bytes are not needed afterwards. */
LANEWAY_API laneway_status laneway_model_load_bytes(const laneway_runtime* runtime, const void* bytes, size_t size,
                                                    const laneway_option* options, size_t option_count,
                                                    laneway_model** model);

/* For dividing a graph between Laneway and another runtime. Calls `refuse` for each node of the model's own graph that
 * the engine cannot run, with the name of the node's first output. Each node is judged alone, on the types that the
 * file declares for its inputs. Of the options, only external_data_folder matters. */
LANEWAY_API laneway_status
laneway_find_refused_nodes(const void* bytes, size_t size, const laneway_option* options, size_t option_count,
                           void (*refuse)(void* context, const char* output, const char* reason), void* context);

/* Requests in flight go on. The memory goes back when the last of them has ended. */
LANEWAY_API void laneway_model_release(laneway_model* model);

LANEWAY_API size_t laneway_model_input_count(const laneway_model* model);
LANEWAY_API size_t laneway_model_output_count(const laneway_model* model);

/* NULL when `index` is past the end. */
LANEWAY_API const laneway_tensor_info* laneway_model_input(const laneway_model* model, size_t index);
LANEWAY_API const laneway_tensor_info* laneway_model_output(const laneway_model* model, size_t index);

/* What the file says about itself. It lives as long as its model handle; text that the file lacks is "". */
typedef struct laneway_metadata {
  const char* producer_name;
  const char* producer_version;
  const char* domain;
  const char* description;
  const char* graph_name;
  const char* graph_description;
  int has_version;
  int64_t version;
  const laneway_option* properties; /* ONNX's metadata_props */
  size_t property_count;
} laneway_metadata;

LANEWAY_API const laneway_metadata* laneway_model_metadata(const laneway_model* model);

/* Requests */

typedef struct laneway_named_tensor {
  const char* name;
  const laneway_tensor* tensor;
} laneway_named_tensor;

typedef struct laneway_request {
  size_t struct_size;                 /* sizeof(laneway_request), so that later releases can add fields */
  const laneway_named_tensor* inputs; /* an optional one that is left out is absent */
  size_t input_count;
  const laneway_named_tensor* outputs; /* to write into, also over inputs; any other is allocated */
  size_t output_count;

  /* For run and submit. A request that has not started after this long, or that then has stages left, fails with
   * LANEWAY_DEADLINE_EXCEEDED. 0 sets no deadline, and a negative time is one that has passed. */
  double timeout_seconds;

  /* NULL, or called about 50 times a second on the caller's thread, while run waits for its turn or submit for room in
   * the queue, and between stages. A result other than 0 fails the call with LANEWAY_CANCELLED. */
  int (*should_cancel)(void* context);
  void* cancel_context;

  /* Where the outputs that it does not name are allocated. Strings and containers are always in host memory. */
  laneway_memory output_memory;

  /* Unless 0, a named output of another shape than its result is allocated as if it were not named, not refused. */
  int reallocate_outputs;

  /* NULL, or asked on the caller's thread for the memory of each output that is not named, by its position, where the
   * inputs' shapes alone give the outputs'. An output for which it is not asked, or gives NULL, is allocated. */
  void* (*place_output)(void* context, size_t index, const int64_t* shape, size_t rank);
  void* place_context;
} laneway_request;

typedef struct laneway_named_shape {
  const char* name;
  const int64_t* shape;
  size_t rank;
} laneway_named_shape;

/* Allocates the outputs that this request's input shapes give. `results` has room for one tensor for each of the
 * model's outputs, in their order; the caller releases each. */
LANEWAY_API laneway_status laneway_model_allocate_outputs(const laneway_model* model, const laneway_request* request,
                                                          laneway_memory memory, laneway_tensor** results);

/* Tunes and builds graphs now, for inputs of these shapes and for the batches that up to `callers` such requests form,
 * rather than once they have recurred. With 0 callers, it does so for every batch up to max_batch. */
LANEWAY_API laneway_status laneway_model_warm(const laneway_model* model, const laneway_named_shape* inputs,
                                              size_t input_count, size_t callers);

/* Runs the request and waits. Device inputs must be complete. `results` is as above, or NULL. */
LANEWAY_API laneway_status laneway_model_run(const laneway_model* model, const laneway_request* request,
                                             laneway_tensor** results);

/* Starts the request. Its tensors must not change until the future is ready. */
LANEWAY_API laneway_status laneway_model_submit(const laneway_model* model, const laneway_request* request,
                                                laneway_future** future);

/* Whether the request has ended, after waiting up to `seconds` for it. */
LANEWAY_API int laneway_future_wait_for(const laneway_future* future, double seconds);

/* Waits, and gives the request's results or its error. May be called more than once. */
LANEWAY_API laneway_status laneway_future_get(const laneway_future* future, laneway_tensor** results);

/* Calls `callback` once, when the request has ended: at once if it has, and otherwise on the thread that ends it,
 * before laneway_future_release returns. It must be brief, and call nothing of Laneway's. A future takes only one. */
LANEWAY_API laneway_status laneway_future_notify(laneway_future* future, void (*callback)(void* context),
                                                 void* context);

/* Where a request's time went. All is 0 for one that never started. A model in stages counts as one batch. */
typedef struct laneway_timing {
  size_t struct_size;   /* set it to sizeof(laneway_timing) */
  double queue_seconds; /* until its batch started */
  double run_seconds;   /* of its batch, with the copies */
  uint64_t batch_size;  /* the requests in that batch */
} laneway_timing;

/* Waits for the request to end. */
LANEWAY_API laneway_status laneway_future_timing(const laneway_future* future, laneway_timing* timing);

/* Withdraws a request that has not started, or stops one before its next stage, and says whether it did. */
LANEWAY_API int laneway_future_cancel(laneway_future* future);

/* Cancels the request if it can, and waits for its end: borrowed memory is free afterwards. */
LANEWAY_API void laneway_future_release(laneway_future* future);

/* Orders the request on `stream`, a cudaStream_t of the device's primary context, and returns without waiting for
 * the GPU, unless it names an output in pageable memory or the host needs a value to go on by. Pageable inputs are
 * copied before it returns. The stream may be under capture, if no tensor is pageable and the host needs no value.
 * Outputs that the request does not name are dropped if its output_memory is the host's. `ticket` may be NULL. Without
 * a GPU, the request runs at once and `stream` is ignored. */
LANEWAY_API laneway_status laneway_model_enqueue(const laneway_model* model, void* stream,
                                                 const laneway_request* request, laneway_ticket** ticket);

/* Gives the request's outputs at once, with NULL for one that is dropped. The stream has yet to write them. */
LANEWAY_API laneway_status laneway_ticket_outputs(const laneway_ticket* ticket, laneway_tensor** results);

LANEWAY_API int laneway_ticket_ready(const laneway_ticket* ticket);

/* Waits for the request and gives its error, such as an index out of range. The ticket of a captured request never
 * waits: it reports on the latest launch of the graph, which the caller has waited for. */
LANEWAY_API laneway_status laneway_ticket_wait(const laneway_ticket* ticket);

/* Does not wait. */
LANEWAY_API void laneway_ticket_release(laneway_ticket* ticket);

/* Sessions: one caller's state of a model, which stays on the device between runs. The calls on one session take
 * turns, and those of different sessions share batches. docs/sessions.md has the rules. */

enum { LANEWAY_REPLACED = -1 };

/* An output, and the input that it feeds in the next run. */
typedef struct laneway_state_pair {
  const char* input;
  const char* output;
  int32_t axis; /* along which each run appends its tokens, or LANEWAY_REPLACED */
} laneway_state_pair;

/* With no pairs, they are found by their names. */
LANEWAY_API laneway_status laneway_session_create(const laneway_model* model, const laneway_state_pair* pairs,
                                                  size_t pair_count, laneway_session** session);
LANEWAY_API void laneway_session_release(laneway_session* session);

/* As laneway_model_run. The request leaves out the state and what follows from it, such as the mask and the positions,
 * and the results that are state are NULL. A run that fails leaves the state as it was. */
LANEWAY_API laneway_status laneway_session_run(laneway_session* session, const laneway_request* request,
                                               laneway_tensor** results);

/* The tokens that it has taken; 0 for a model whose state is only replaced. */
LANEWAY_API laneway_status laneway_session_length(const laneway_session* session, int64_t* length);

/* Forgets all but the first `length` tokens. It fails with LANEWAY_UNSUPPORTED where state is replaced. */
LANEWAY_API laneway_status laneway_session_rewind(laneway_session* session, int64_t length);
LANEWAY_API laneway_status laneway_session_reset(laneway_session* session);

/* A session that goes on from the same state, and shares its memory. */
LANEWAY_API laneway_status laneway_session_fork(laneway_session* session, laneway_session** fork);

/* Streams, for bindings that exchange tensors with other libraries and have no CUDA of their own. `stream` is a
 * cudaStream_t of the primary context of the GPU numbered `gpu`. */

/* A ticket for the work that the stream has now. It fails with LANEWAY_UNSUPPORTED under capture. */
LANEWAY_API laneway_status laneway_stream_mark(int gpu, void* stream, laneway_ticket** mark);

/* Makes later work on the stream follow a ticket from laneway_stream_mark. It does nothing under capture. */
LANEWAY_API laneway_status laneway_stream_follow(int gpu, void* stream, const laneway_ticket* mark);

/* Orders a copy between two tensors of one size, in any memory. */
LANEWAY_API laneway_status laneway_stream_copy(int gpu, void* stream, const laneway_tensor* to,
                                               const laneway_tensor* from);

/* Lends a stream that has no work. It may still have some when it is released. */
LANEWAY_API laneway_status laneway_stream_acquire(int gpu, void** stream);
LANEWAY_API void laneway_stream_release(int gpu, void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
