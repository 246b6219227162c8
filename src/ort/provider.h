#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/precision.h"
#include "ort/library.h"

namespace lw::ort {

using ProviderOptions = std::vector<std::pair<std::string, std::string>>;

// One of a library's execution providers, with its options. Safe from any thread.
class Provider {
 public:
  // `name` may be in any case, with or without "ExecutionProvider"; an empty one is the CPU's. Throws DeviceUnavailable
  // if the library lacks the provider or cannot attach it, and InvalidArgument for a bad option.
  Provider(const Library& library, std::string_view name, ProviderOptions options);

  const Library& library() const { return library_; }

  // "cpu" or "ort:DML".
  std::string device_name() const;

  // The only one that is known to be thread-safe.
  bool is_cpu() const { return kind_ == Kind::Cpu; }

  // While it is held, no other thread of the process calls into the provider. The CPU's holds nothing.
  [[nodiscard]] std::unique_lock<std::mutex> take_turn() const;

  // With the provider attached. Make and release them within a turn. Throws Unsupported for a precision.
  Owned<OrtSessionOptions> session_options(Precision precision) const;

 private:
  enum class Kind : uint8_t { Cpu, Cuda, TensorRt, DirectMl, Generic };

  void attach(OrtSessionOptions* session, Precision precision) const;

  const Library& library_;
  std::string name_;
  Kind kind_ = Kind::Generic;
  ProviderOptions options_;
  std::mutex* turns_ = nullptr;
};

}  // namespace lw::ort
