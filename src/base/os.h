// Calls to the operating system that the standard library does not cover. All text is UTF-8.
#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lw {

// Empty when the variable is unset or has no text.
std::optional<std::string> environment(const char* name);

// Writes and flushes. False if it cannot.
bool print(std::FILE* stream, std::string_view utf8);

bool is_terminal(std::FILE* stream);

// Lives as long as the calling thread. It stands for a thread_local string, since MinGW frees a thread's variables
// before it destroys them.
std::string& text_of_this_thread();

// Readers see the old file or the whole new one. Only the owner may write it and the folders made for it.
void write_file_atomically(const std::filesystem::path& path, std::string_view contents);

// Where this user's programs keep caches; empty if there is no such place.
std::filesystem::path user_cache_folder();

// The folder of the binary that holds Laneway's code.
std::filesystem::path module_folder();

// The cores that this process may use.
int usable_cores();

// Calls `action` when the process exits, ahead of the destructors of libraries that were loaded later.
// It may be called twice. In a DLL it is never called: Windows stops all other threads before any such destructor.
void before_exit(void (*action)());

// For a table of a library's functions, listed by an X macro. NVIDIA's headers rename many functions to a versioned
// symbol, and both the member and the symbol follow. Binding needs a SharedLibrary called `library`.
#define LW_DECLARE_FUNCTION(function) decltype(&::function) function = nullptr;  // NOLINT(bugprone-macro-parentheses)
#define LW_SYMBOL_OF(renamed_function) #renamed_function
#define LW_BIND_FUNCTION(function) library.bind(function, LW_SYMBOL_OF(function));

// A shared library that stays loaded for the life of the process: GPU libraries do not survive being unloaded.
class SharedLibrary {
 public:
  // Opens the first of `names` that loads. Throws DeviceUnavailable with the loader's reason.
  static SharedLibrary open(std::span<const std::string> names);

  // Null if the library has no such symbol.
  void* find(const char* symbol) const;

  template <typename Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }

  const std::string& name() const { return name_; }

  // Where the loader found it.
  std::filesystem::path path() const;

 private:
  SharedLibrary(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}
  void* require(const char* symbol) const;

  void* handle_;
  std::string name_;
};

}  // namespace lw
