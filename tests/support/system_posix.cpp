#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "support/system.h"

namespace laneway::test {

void set_variable(const char* name, const std::string& value) {
  value.empty() ? unsetenv(name) : setenv(name, value.c_str(), 1);
}

void* trap_page() {
  static void* const page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return page;
}

void set_trap_page_writable(bool is_writable) { mprotect(trap_page(), 1, PROT_READ | (is_writable ? PROT_WRITE : 0)); }

void handle_memory_faults(void (*handler)()) {
  static std::atomic<void (*)()> current;
  static struct sigaction usual {};
  if (handler == nullptr) {
    sigaction(SIGSEGV, &usual, nullptr);
    return;
  }
  current = handler;
  struct sigaction ours {};
  ours.sa_handler = [](int /*signal*/) { current.load()(); };
  sigaction(SIGSEGV, &ours, &usual);
}

}  // namespace laneway::test
