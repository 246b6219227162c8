#include "codegen/compiler.h"

#include <nvrtc.h>

#include "base/dump.h"
#include "base/log.h"
#include "codegen/disk_cache.h"
#include "codegen/embedded_headers.h"
#include "codegen/nvidia_library.h"

namespace lw::codegen {
namespace {

// clang-format off
#define LW_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) \
  X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)
// clang-format on

struct Nvrtc {
  LW_NVRTC_FUNCTIONS(LW_DECLARE_FUNCTION)
  std::string version;
  std::string fingerprint;  // of the version and the headers

  Nvrtc() {
    const SharedLibrary library = open_nvidia_library(NvidiaLibrary::Nvrtc);
    LW_NVRTC_FUNCTIONS(LW_BIND_FUNCTION)
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    fingerprint = version = text("{}.{}", major, minor);
    for (const Header& header : embedded_headers()) fingerprint = cache_key({fingerprint, header.name, header.text});
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc& api = *new Nvrtc;  // background compiles may outlast static destructors
  return api;
}

std::vector<std::string> options_for(const Target& target) {
  // A cubin, since a driver older than this NVRTC would reject its PTX.
  return {text("--gpu-architecture=sm_{}{}", target.architecture, target.has_warpgroups() ? "a" : ""),
          text("-DLW_LEVEL={}", target.level), "--std=c++17", "--disable-warnings"};
}

std::string run_nvrtc(const std::string& source, const Target& target) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : embedded_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  const std::vector<std::string> options = options_for(target);
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  nvrtcResult result = api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                                              texts.data(), names.data());
  const auto destroy = [&](nvrtcProgram* created) { api.nvrtcDestroyProgram(created); };
  const std::unique_ptr<nvrtcProgram, decltype(destroy)> owner(&program, destroy);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    get(program, bytes.data());
    return bytes;
  };
  if (result == NVRTC_SUCCESS)
    result = api.nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  std::string messages = fetch(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  std::erase(messages, '\0');

  if (result == NVRTC_ERROR_INVALID_OPTION) {
    fail(ErrorKind::DeviceUnavailable, "NVRTC {} cannot compile for sm_{}; install a newer CUDA", api.version,
         target.architecture);
  }
  if (result != NVRTC_SUCCESS) {
    fail(result == NVRTC_ERROR_COMPILATION ? ErrorKind::Internal : ErrorKind::Device, "cannot compile a kernel: {}\n{}",
         api.nvrtcGetErrorString(result), messages);
  }
  if (!messages.empty()) log(LogLevel::Debug, messages);
  return fetch(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace

std::string kernel_key(const std::string& source, const Target& target) {
  return cache_key({nvrtc().fingerprint, join(options_for(target)), source});
}

std::string compile(const std::string& source, const Target& target) {
  const std::string key = kernel_key(source, target);
  dump(key + ".cu", [&] { return source; });
  if (std::optional<std::string> cached = read_cache(key)) return *std::move(cached);
  std::string cubin = run_nvrtc(source, target);
  write_cache(key, cubin);
  return cubin;
}

}  // namespace lw::codegen
