#include "codegen/nvidia_library.h"

#include <cuda.h>

#include <array>

#include "base/error.h"
#include "base/python_packages.h"

namespace lw::codegen {
namespace {

namespace fs = std::filesystem;

constexpr int kMajor = CUDA_VERSION / 1000;

struct Description {
  std::string file;
  std::string package;  // its folder under nvidia/ in site-packages
  std::string wheel;
};

Description describe(NvidiaLibrary library) {
  const std::string suffix = kMajor >= 13 ? "" : "-cu12";
  const auto package = [](const char* own) { return kMajor >= 13 ? text("cu{}", kMajor) : own; };
  if (library == NvidiaLibrary::Nvrtc)
    return {text("libnvrtc.so.{}", kMajor), package("cuda_nvrtc"), "nvidia-cuda-nvrtc" + suffix};
  if (library == NvidiaLibrary::CublasLt)
    return {text("libcublasLt.so.{}", kMajor), package("cublas"), "nvidia-cublas" + suffix};
  return {"libcudnn.so.9", "cudnn", text("nvidia-cudnn-cu{}", kMajor)};
}

// NVRTC opens this one by name, and has no search path of its own.
void load_builtins_beside(const fs::path& nvrtc) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(nvrtc.parent_path(), error)) {
    if (entry.path().filename().string().starts_with(text("libnvrtc-builtins.so.{}.", kMajor))) {
      SharedLibrary::open(std::array{entry.path().string()});
    }
  }
}

}  // namespace

SharedLibrary open_nvidia_library(NvidiaLibrary library) {
  const Description wanted = describe(library);
  std::vector<std::string> places{wanted.file};
  for (const std::string& root : {environment("CUDA_HOME").value_or(""), std::string("/usr/local/cuda")}) {
    if (!root.empty()) places.push_back(fs::path(root) / "lib64" / wanted.file);
  }
  if (const auto in_wheel =
          find_in_python_environments(module_folder(), fs::path("nvidia") / wanted.package / "lib", wanted.file)) {
    places.push_back(*in_wheel);
  }
  try {
    SharedLibrary opened = SharedLibrary::open(places);
    if (library == NvidiaLibrary::Nvrtc) load_builtins_beside(opened.path());
    return opened;
  } catch (const Error& error) {
    fail(ErrorKind::DeviceUnavailable, "{}; install the CUDA {} toolkit, or: pip install {}", error.what(), kMajor,
         wanted.wheel);
  }
}

}  // namespace lw::codegen
