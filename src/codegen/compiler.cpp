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
  int version = 0;          // 1208 for 12.8
  std::string fingerprint;  // of the version and the headers

  Nvrtc() {
    const SharedLibrary library = open_nvidia_library(NvidiaLibrary::Nvrtc);
    LW_NVRTC_FUNCTIONS(LW_BIND_FUNCTION)
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    version = 100 * major + minor;
    fingerprint = std::to_string(version);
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
          text("-DLW_LEVEL={}", target.level), "--std=c++17", "-default-device", "--disable-warnings"};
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
    fail(ErrorKind::DeviceUnavailable, "NVRTC {}.{} cannot compile for sm_{}; install a newer CUDA", api.version / 100,
         api.version % 100, target.architecture);
  }
  if (result != NVRTC_SUCCESS) {
    fail(result == NVRTC_ERROR_COMPILATION ? ErrorKind::Internal : ErrorKind::Device, "cannot compile a kernel: {}\n{}",
         api.nvrtcGetErrorString(result), messages);
  }
  if (!messages.empty()) log(LogLevel::Debug, messages);
  return fetch(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace

void check_version(int version, const Target& target) {
  // wgmma and TMA came with 12.0, and Blackwell's cards one after another.
  const int architecture = target.architecture;
  const bool is_first_blackwell = architecture == 100 || architecture == 101 || architecture == 120;
  const int least = architecture < 100 ? 1200 : is_first_blackwell ? 1208 : architecture == 110 ? 1300 : 1209;
  if (version >= least) return;
  fail(ErrorKind::DeviceUnavailable,
       "the kernels for sm_{} need NVRTC {}.{} or later, and {}.{} was loaded; install a newer CUDA toolkit or "
       "nvidia-cuda-nvrtc wheel",
       architecture, least / 100, least % 100, version / 100, version % 100);
}

std::string kernel_key(const std::string& source, const Target& target) {
  check_version(nvrtc().version, target);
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
