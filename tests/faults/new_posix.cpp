#include <dlfcn.h>

#include <new>

#include "faults/injection.h"

namespace {

// The memory still comes from the library's or the sanitizer's own operator, so no `delete` needs replacing.
template <typename... Args>
void* allocate_or_fail(const char* symbol, Args... args) {
  static const auto real = reinterpret_cast<void* (*)(Args...)>(dlsym(RTLD_NEXT, symbol));
  laneway::test::before_allocating();
  return real(args...);
}

}  // namespace

void* operator new(size_t bytes) { return allocate_or_fail("_Znwm", bytes); }

void* operator new(size_t bytes, std::align_val_t alignment) {
  return allocate_or_fail("_ZnwmSt11align_val_t", bytes, alignment);
}
