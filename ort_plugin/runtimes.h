// One runtime for each device, which all the sessions of the process share.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ort_plugin/boundary.h"

namespace lw::plugin {

// LANEWAY_DEVICE, or "cuda".
std::string default_device();

// "cuda" becomes "cuda:0". Empty where Laneway is to take nothing: for "cpu", and for "auto" without a GPU.
std::string resolve_device(const std::string& device);

// The N of "cuda:N".
std::optional<int> gpu_of(std::string_view device);

// It stays for the life of the process, since values in its memory may outlive all sessions.
const laneway_runtime* runtime_of(const std::string& device);

void for_each_runtime(const std::function<void(const laneway_runtime*)>& visit);

// A session's use of a runtime. When the last ends, the budget is the default again and idle memory goes back.
class RuntimeLease {
 public:
  // A budget replaces that of all the device's sessions.
  RuntimeLease(std::string device, std::optional<uint64_t> budget);
  RuntimeLease(const RuntimeLease&) = delete;
  RuntimeLease& operator=(const RuntimeLease&) = delete;
  ~RuntimeLease();

  const laneway_runtime* get() const { return runtime_; }

 private:
  std::string device_;
  const laneway_runtime* runtime_;
};

}  // namespace lw::plugin
