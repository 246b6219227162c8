/* Loads a model and runs it once, through the C API. */
#include <laneway/laneway.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(laneway_status status) {
  if (status == LANEWAY_OK) return;
  fprintf(stderr, "error: %s\n", laneway_last_error());
  exit(1);
}

static void* allocate_array(size_t count, size_t size) {
  void* array = calloc(count + 1, size); /* calloc may give NULL for no elements */
  if (array == NULL) abort();
  return array;
}

/* A free batch size becomes 1 and any other free size 64. Float32 elements are one, and others are zero. */
static laneway_tensor* sample_input(const laneway_tensor_info* info) {
  const size_t rank = info->rank < 0 ? 1 : (size_t)info->rank;
  int64_t* shape = allocate_array(rank, sizeof(int64_t));
  for (size_t axis = 0; axis < rank; ++axis) {
    shape[axis] = info->rank < 0 ? -1 : info->shape[axis];
    if (shape[axis] < 0) shape[axis] = axis == 0 ? 1 : 64;
  }
  laneway_tensor* tensor = NULL;
  check(laneway_tensor_create(NULL, LANEWAY_MEMORY_HOST, info->dtype, shape, rank, &tensor));
  free(shape);

  memset(laneway_tensor_data(tensor), 0, laneway_tensor_bytes(tensor));
  if (info->dtype == LANEWAY_FLOAT32) {
    float* values = laneway_tensor_data(tensor);
    for (size_t i = 0; i < laneway_tensor_bytes(tensor) / sizeof(float); ++i) values[i] = 1;
  }
  return tensor;
}

static void print_output(const char* name, const laneway_tensor* tensor) {
  printf("%s %s", name, laneway_dtype_name(laneway_tensor_dtype(tensor)));
  if (laneway_tensor_dtype(tensor) == LANEWAY_FLOAT32 && laneway_tensor_bytes(tensor) > 0) {
    printf(" starts with %f", *(const float*)laneway_tensor_data(tensor));
  }
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    fprintf(stderr, "usage: plain_c MODEL.onnx [DEVICE]\n");
    return 2;
  }
  const laneway_option device = {"device", argc == 3 ? argv[2] : "auto"};
  laneway_runtime* runtime = NULL;
  laneway_model* model = NULL;
  check(laneway_runtime_create(&device, 1, &runtime));
  check(laneway_model_load(runtime, argv[1], NULL, 0, &model));
  printf("Laneway %s on %s\n", laneway_version(), laneway_runtime_device(runtime));

  const size_t input_count = laneway_model_input_count(model);
  const size_t output_count = laneway_model_output_count(model);
  laneway_tensor** tensors = allocate_array(input_count, sizeof(laneway_tensor*));
  laneway_named_tensor* inputs = allocate_array(input_count, sizeof(laneway_named_tensor));
  for (size_t i = 0; i < input_count; ++i) {
    const laneway_tensor_info* info = laneway_model_input(model, i);
    tensors[i] = sample_input(info);
    inputs[i] = (laneway_named_tensor){info->name, tensors[i]};
  }

  const laneway_request request = {.struct_size = sizeof(request), .inputs = inputs, .input_count = input_count};
  laneway_tensor** results = allocate_array(output_count, sizeof(laneway_tensor*));
  check(laneway_model_run(model, &request, results));

  for (size_t i = 0; i < output_count; ++i) {
    print_output(laneway_model_output(model, i)->name, results[i]);
    laneway_tensor_release(results[i]);
  }
  for (size_t i = 0; i < input_count; ++i) laneway_tensor_release(tensors[i]);
  free(results);
  free(inputs);
  free(tensors);
  laneway_model_release(model);
  laneway_runtime_release(runtime);
  return 0;
}
