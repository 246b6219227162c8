// The memory comes from where libstdc++'s `delete` gives it back.
#include <malloc.h>

#include <new>

#include "faults/injection.h"

void* operator new(size_t bytes) {
  laneway::test::before_allocating();
  if (void* memory = malloc(bytes)) return memory;
  throw std::bad_alloc();
}

void* operator new(size_t bytes, std::align_val_t alignment) {
  laneway::test::before_allocating();
  if (void* memory = _aligned_malloc(bytes, static_cast<size_t>(alignment))) return memory;
  throw std::bad_alloc();
}
