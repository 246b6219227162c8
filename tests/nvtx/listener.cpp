// Attaches itself as Nsight does, through NVTX_INJECTION64_PATH, and prints each call to standard error.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <atomic>
#include <cinttypes>
#include <cstdio>

namespace {

std::atomic<uint64_t> numbers = 0;

void print(const char* call, uint64_t range, const char* label = "") {
  thread_local const uint64_t thread = ++numbers;
  std::fprintf(stderr, "nvtx\t%s\t%" PRIu64 "\t%" PRIu64 "\t%s\n", call, thread, range, label);
}

nvtxDomainHandle_t create_domain(const char* name) {
  print("domain", 0, name);
  return reinterpret_cast<nvtxDomainHandle_t>(&numbers);
}

int push(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* range) {
  print("push", 0, range->message.ascii);
  return 0;
}

int pop(nvtxDomainHandle_t /*domain*/) {
  print("pop", 0);
  return 0;
}

nvtxRangeId_t start(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* range) {
  const nvtxRangeId_t id = ++numbers;
  print("start", id, range->message.ascii);
  return id;
}

void end(nvtxDomainHandle_t /*domain*/, nvtxRangeId_t id) { print("end", id); }

}  // namespace

extern "C" [[gnu::visibility("default")]] int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) == 0) return 0;
  const auto set = [&](int slot, auto* function) { *table[slot] = reinterpret_cast<NvtxFunctionPointer>(function); };
  set(NVTX_CBID_CORE2_DomainCreateA, create_domain);
  set(NVTX_CBID_CORE2_DomainRangePushEx, push);
  set(NVTX_CBID_CORE2_DomainRangePop, pop);
  set(NVTX_CBID_CORE2_DomainRangeStartEx, start);
  set(NVTX_CBID_CORE2_DomainRangeEnd, end);
  return 1;
}
