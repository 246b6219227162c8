#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/loaded_library.h"
#include "base/os.h"

namespace lw {
namespace {

// exit() destroys the calling thread's thread-local objects before it runs any handler.
struct ExitWatch {
  static inline std::array<std::atomic<void (*)()>, 4> actions{};
  static inline std::atomic<size_t> count = 0;

  ~ExitWatch() {
    for (const auto& action : actions) {
      if (const auto run = action.load()) run();
    }
  }
};

const bool watches_main_thread = [] {
  if (gettid() != getpid()) return false;
  thread_local const ExitWatch watch;
  return true;
}();

}  // namespace

void before_exit(void (*action)()) {
  if (watches_main_thread) ExitWatch::actions.at(ExitWatch::count++) = action;
  std::atexit(action);  // for an exit from another thread
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool print(std::FILE* stream, std::string_view utf8) {
  return std::fwrite(utf8.data(), 1, utf8.size(), stream) == utf8.size() && std::fflush(stream) == 0;
}

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

std::string& text_of_this_thread() {
  thread_local std::string text;
  return text;
}

std::filesystem::path user_cache_folder() {
  if (const auto folder = environment("XDG_CACHE_HOME")) return *folder;
  if (const auto home = environment("HOME")) return std::filesystem::path(*home) / ".cache";
  return {};
}

std::filesystem::path module_folder() {
  Dl_info info{};
  std::error_code error;
  // For the main program, dladdr gives argv[0], which need not be a path.
  const bool in_library = dladdr(reinterpret_cast<void*>(&module_folder), &info) != 0 &&
                          std::string_view(info.dli_fname) != program_invocation_name;
  return std::filesystem::canonical(in_library ? info.dli_fname : "/proc/self/exe", error).parent_path();
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

SharedLibrary SharedLibrary::open(std::span<const std::string> names) {
  std::string first_reason;
  for (const std::string& name : names) {
    if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return {handle, name};
    const char* reason = dlerror();
    if (first_reason.empty() && reason != nullptr) first_reason = reason;
  }
  fail(ErrorKind::DeviceUnavailable, "{}", printable(first_reason));
}

std::filesystem::path SharedLibrary::path() const {
  const link_map* entry = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, &entry) == 0 ? entry->l_name : name_;
}

std::filesystem::path find_loaded_library(const std::string& name) {
  const std::unique_ptr<void, int (*)(void*)> handle(dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
  const link_map* entry = nullptr;
  return handle && dlinfo(handle.get(), RTLD_DI_LINKMAP, &entry) == 0 ? entry->l_name : "";
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

}  // namespace lw
