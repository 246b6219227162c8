#include <atomic>
#include <cstdlib>

#include "base/windows_api.h"
#include "support/system.h"

namespace laneway::test {

// The C library keeps a copy of the environment, and this changes both.
void set_variable(const char* name, const std::string& value) {
  _wputenv(lw::win32::widen(name + ('=' + value)).c_str());
}

void* trap_page() {
  static void* const page = VirtualAlloc(nullptr, 1, MEM_RESERVE | MEM_COMMIT, PAGE_READONLY);
  return page;
}

void set_trap_page_writable(bool is_writable) {
  DWORD before = 0;
  VirtualProtect(trap_page(), 1, is_writable ? PAGE_READWRITE : PAGE_READONLY, &before);
}

void handle_memory_faults(void (*handler)()) {
  static std::atomic<void (*)()> current;
  // It stays, since removing it would wait for a thread that is inside.
  [[maybe_unused]] static void* const installed = AddVectoredExceptionHandler(1, [](EXCEPTION_POINTERS* fault) -> LONG {
    const auto handle = current.load();
    if (handle == nullptr || fault->ExceptionRecord->ExceptionCode != EXCEPTION_ACCESS_VIOLATION)
      return EXCEPTION_CONTINUE_SEARCH;
    handle();
    return EXCEPTION_CONTINUE_EXECUTION;
  });
  current = handler;
}

}  // namespace laneway::test
