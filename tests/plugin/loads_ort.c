/* Uses ONNX Runtime as bindings for other languages do: it looks the library's functions up while it runs.
 * usage: loads_ort LIBRARY MODEL HOW, where HOW names a way to ask for a provider. It prints the scorer's first y. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>

static const OrtApi* ort;

static void check(OrtStatus* status) {
  if (status == NULL) return;
  printf("error: %s\n", ort->GetErrorMessage(status));
  exit(3);
}

static void ask(void* library, OrtSessionOptions* options, const char* how) {
  typedef OrtStatus* (*Append)(OrtSessionOptions*, int);
  const char* key = "use_tf32";
  const char* value = "0";
  if (strncmp(how, "cuda", 4) == 0) {
    OrtCUDAProviderOptionsV2* cuda;
    check(ort->CreateCUDAProviderOptions(&cuda));
    check(ort->UpdateCUDAProviderOptions(cuda, &key, &value, 1));
    check(ort->SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda));
    ort->ReleaseCUDAProviderOptions(cuda);
  } else if (strcmp(how, "tensorrt") == 0) {
    OrtTensorRTProviderOptionsV2* tensorrt;
    check(ort->CreateTensorRTProviderOptions(&tensorrt));
    check(ort->SessionOptionsAppendExecutionProvider_TensorRT_V2(options, tensorrt));
    ort->ReleaseTensorRTProviderOptions(tensorrt);
  } else if (strcmp(how, "symbol") == 0) {
    check(((Append)dlsym(library, "OrtSessionOptionsAppendExecutionProvider_CUDA"))(options, 0));
  }
  check(((Append)dlsym(library, "OrtSessionOptionsAppendExecutionProvider_CPU"))(options, 1));
}

static OrtRunOptions* on_a_stream_of_its_own(const OrtSession* session) {
  const OrtEpDevice* devices[2];
  OrtSyncStream* stream;
  OrtRunOptions* options;
  check(ort->SessionGetEpDeviceForInputs(session, devices, 2));
  check(ort->CreateSyncStreamForEpDevice(devices[0], NULL, &stream));
  check(ort->CreateRunOptions(&options));
  ort->RunOptionsSetSyncStream(options, stream);
  return options;
}

/* A function of a later release than the header's lies beyond the end of its table. */
static int lacks_later_functions(const OrtApiBase* base) {
  return atoi(base->GetVersionString() + 2) > ORT_API_VERSION && ((void* const*)(ort + 1))[0] == NULL;
}

int main(int argc, char** argv) {
  void* library = argc == 4 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
  if (library == NULL) return 2;
  /* From the program, the next dlsym is the first library's. From that library, it would be the C library's. */
  if (dlsym(RTLD_NEXT, "dlsym") != dlsym(RTLD_DEFAULT, "dlsym")) return 4;
  const OrtApiBase* base = ((const OrtApiBase* (*)(void))dlsym(library, "OrtGetApiBase"))();
  ort = base->GetApi(16);
  if (lacks_later_functions(base)) return 5;

  OrtSessionOptions* options;
  OrtEnv* env;
  OrtSession* session;
  check(ort->CreateSessionOptions(&options));
  ask(library, options, argv[3]);
  if (getenv("SAVE_AT") != NULL) check(ort->SetOptimizedModelFilePath(options, getenv("SAVE_AT")));
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "test", &env));
  check(ort->CreateSession(env, argv[2], options, &session));

  float x[] = {10, 10, 10};
  int64_t ids[] = {0};
  const int64_t shape[] = {1, 3};
  const char* names[] = {"x", "ids", "y"};
  OrtMemoryInfo* host;
  OrtValue* values[3] = {NULL};
  check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
  check(ort->CreateTensorWithDataAsOrtValue(host, x, sizeof(x), shape, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, values));
  check(ort->CreateTensorWithDataAsOrtValue(host, ids, sizeof(ids), shape, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
                                            values + 1));
  OrtRunOptions* run = strcmp(argv[3], "cuda-stream") == 0 ? on_a_stream_of_its_own(session) : NULL;
  check(ort->Run(session, run, names, (const OrtValue* const*)values, 2, names + 2, 1, values + 2));
  float* y;
  check(ort->GetTensorMutableData(values[2], (void**)&y));
  printf("%g\n", y[0]);
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return 0;
}
