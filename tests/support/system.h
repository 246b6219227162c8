// What the tests need of the operating system.
#pragma once

#include <filesystem>
#include <string>

namespace laneway::test {

// An empty value unsets it.
void set_variable(const char* name, const std::string& value);

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) { set_variable(name, value); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { set_variable(name_, ""); }

 private:
  const char* name_;
};

// A new one, for this user alone. It goes with its contents, as far as the system lets it.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// One page of memory, always the same.
void* trap_page();
void set_trap_page_writable(bool is_writable);

// A thread that touches memory which it may not calls `handler`, and then tries again. Null ends that.
void handle_memory_faults(void (*handler)());

}  // namespace laneway::test
