// Stands between a program and its own libonnxruntime, whether it links that or looks its functions up. The symbols
// here have no version, so they serve references to any.
#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ort_plugin/exec/takeover.h"
#include "ort_plugin/report.h"

#define LW_EXPORT extern "C" __attribute__((visibility("default")))

namespace lw::exec {
namespace {

using GetBase = const OrtApiBase* (*)();
using LookUp = void* (*)(void*, const char*);

constexpr const char* kGetBase = "OrtGetApiBase";
constexpr const char* kAppendCpu = "OrtSessionOptionsAppendExecutionProvider_CPU";

LookUp system_dlsym() {
  static std::atomic<LookUp> known = nullptr;
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"}) {
    if (known == nullptr) known = reinterpret_cast<LookUp>(dlvsym(RTLD_NEXT, "dlsym", version));
  }
  return known;
}

Dl_info object_at(const void* address) {
  Dl_info info{};
  if (dladdr(address, &info) == 0 || info.dli_fname == nullptr) info.dli_fname = "";
  return info;
}

bool is_here(const void* address) {
  return object_at(address).dli_fbase == object_at(reinterpret_cast<void*>(&object_at)).dli_fbase;
}

// In a library that is loaded, or in one that it links.
void* find_in(const char* library, const char* symbol) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void* const found = handle == nullptr ? nullptr : system_dlsym()(handle, symbol);
  return found == nullptr || is_here(found) ? nullptr : found;
}

std::vector<dl_phdr_info> loaded_objects() {
  std::vector<dl_phdr_info> objects;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* list) {
        static_cast<std::vector<dl_phdr_info>*>(list)->push_back(*object);
        return 0;
      },
      &objects);
  return objects;
}

// What the code at `caller` would have got. A Java or Python extension has its libraries in a scope of its own.
void* find_for(const void* caller, const char* symbol) {
  if (void* found = system_dlsym()(RTLD_NEXT, symbol)) return found;
  if (void* found = find_in(object_at(caller).dli_fname, symbol)) return found;
  for (const dl_phdr_info& object : loaded_objects()) {
    void* const found = std::strstr(object.dlpi_name, "onnxruntime") ? find_in(object.dlpi_name, symbol) : nullptr;
    if (found != nullptr) return found;
  }
  return nullptr;
}

// A later release's table is longer than the header says, and does not tell by how much.
OrtApi* copy_of(const OrtApi* table) {
  static constexpr size_t kRoom = 4 * sizeof(OrtApi);
  const auto start = reinterpret_cast<uintptr_t>(table);
  size_t size = 0;
  for (const dl_phdr_info& object : loaded_objects()) {
    for (const ElfW(Phdr) & segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
      const uintptr_t offset = start - (object.dlpi_addr + segment.p_vaddr);
      if (segment.p_type == PT_LOAD && offset < segment.p_memsz) size = std::min(segment.p_memsz - offset, kRoom);
    }
  }
  alignas(OrtApi) static std::byte copy[kRoom];
  return static_cast<OrtApi*>(std::memcpy(copy, table, size));
}

// The library that has been taken over.
std::mutex taking_over;  // guards these two until they are set
const OrtApiBase* real_base = nullptr;
const OrtApi* changed_api = nullptr;

const OrtApiBase* changed_base() {
  static const OrtApiBase base{
      [](uint32_t version) noexcept { return real_base->GetApi(version) == nullptr ? nullptr : changed_api; },
      real_base->GetVersionString};
  return &base;
}

// Whether the library is the one that is taken over, which the first that is new enough becomes.
bool adopt(void* get_base) {
  const OrtApiBase* base = reinterpret_cast<GetBase>(get_base)();
  const std::lock_guard lock(taking_over);
  if (base == real_base) return true;
  const bool is_old = plugin::minor_of(base->GetVersionString()) < plugin::kOrtVersion;
  if (is_old || real_base != nullptr) {
    static std::once_flag reported;
    std::call_once(reported, plugin::report, false,
                   std::string("the program has ONNX Runtime ") + base->GetVersionString() +
                       (is_old ? ", and plugins need 1.23" : " as a second copy"));
    return false;
  }
  const OrtApi* real = base->GetApi(plugin::kOrtVersion);
  OrtApi* copy = copy_of(real);
  take_over(*copy, *real);
  changed_api = copy;
  real_base = base;
  return true;
}

// ONNX Runtime's functions that add a provider and are outside its table.
OrtStatus* append_provider(const void* caller, const char* symbol, OrtSessionOptions* options, int argument) {
  void* const get_base = find_for(caller, kGetBase);
  if (get_base != nullptr && adopt(get_base)) {
    if (std::strcmp(symbol, kAppendCpu) != 0) return ask_for_gpu(options, argument);
    // It would come before Laneway and take every node. ONNX Runtime adds it last anyway.
    if (is_taken(options)) return nullptr;
  }
  if (void* const real = find_for(caller, symbol))
    return reinterpret_cast<OrtStatus* (*)(OrtSessionOptions*, int)>(real)(options, argument);
  return reinterpret_cast<GetBase>(get_base)()->GetApi(1)->CreateStatus(ORT_FAIL, "this build lacks that provider");
}

bool may_be_replaced(std::string_view symbol) {
  return symbol == kGetBase || symbol.starts_with("OrtSessionOptionsAppendExecutionProvider_");
}

[[gnu::noinline]] void* look_up_in_ort(void* handle, const char* symbol, const void* caller) {
  const bool is_global = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
  const auto find = [&](const char* name) {
    void* const found = is_global ? nullptr : system_dlsym()(handle, name);
    return is_global || is_here(found) ? find_for(caller, name) : found;
  };
  void* const get_base = find(kGetBase);
  void* const replacement = system_dlsym()(RTLD_DEFAULT, symbol);
  // Laneway runs what its engine lacks on ONNX Runtime, and must not be handed that again.
  const std::string_view asker = object_at(caller).dli_fname;
  const bool is_laneway = asker.find("/liblaneway.so") != std::string_view::npos || asker.ends_with("laneway");
  if (get_base == nullptr || is_laneway || !is_here(replacement) || !adopt(get_base)) return find(symbol);
  dlerror();
  return std::strcmp(symbol, kGetBase) == 0 ? reinterpret_cast<void*>(&changed_base) : replacement;
}

}  // namespace
}  // namespace lw::exec

// glibc takes RTLD_NEXT and RTLD_DEFAULT to be relative to the return address, so the last call must be a jump.
LW_EXPORT void* dlsym(void* handle, const char* symbol) noexcept {
  if (lw::exec::may_be_replaced(symbol)) return lw::exec::look_up_in_ort(handle, symbol, __builtin_return_address(0));
  return reinterpret_cast<void* (*)(void*, const char*) noexcept>(lw::exec::system_dlsym())(handle, symbol);
}

LW_EXPORT const OrtApiBase* OrtGetApiBase() noexcept {
  using namespace lw::exec;
  void* const real = find_for(__builtin_return_address(0), kGetBase);
  if (real == nullptr) return nullptr;
  return adopt(real) ? changed_base() : reinterpret_cast<GetBase>(real)();
}

LW_EXPORT OrtStatus* OrtSessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions* options, int device_id) noexcept {
  return lw::exec::append_provider(__builtin_return_address(0), __func__, options, device_id);
}

LW_EXPORT OrtStatus* OrtSessionOptionsAppendExecutionProvider_Tensorrt(OrtSessionOptions* options,
                                                                       int device_id) noexcept {
  return lw::exec::append_provider(__builtin_return_address(0), __func__, options, device_id);
}

LW_EXPORT OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions* options, int use_arena) noexcept {
  return lw::exec::append_provider(__builtin_return_address(0), __func__, options, use_arena);
}
