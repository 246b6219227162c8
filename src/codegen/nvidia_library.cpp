#include "codegen/nvidia_library.h"

#include <cuda.h>

#include <array>

#include "base/error.h"
#include "base/paths.h"
#include "base/platform.h"
#include "base/python_packages.h"

namespace lw::codegen {
namespace {

namespace fs = std::filesystem;

constexpr int kMajor = CUDA_VERSION / 1000;

struct Description {
  std::string file;
  std::string package;  // its folder under nvidia/ in site-packages
  std::string wheel;
  std::string companions;  // how the names start of the libraries beside it that it opens without a search path
};

Description describe(NvidiaLibrary library) {
  const std::string suffix = kMajor >= 13 ? "" : "-cu12";
  const auto package = [](const char* own) { return kMajor >= 13 ? text("cu{}", kMajor) : own; };
  if (library == NvidiaLibrary::Nvrtc) {
    return {kOnWindows ? text("nvrtc64_{}0_0.dll", kMajor) : text("libnvrtc.so.{}", kMajor), package("cuda_nvrtc"),
            "nvidia-cuda-nvrtc" + suffix,
            kOnWindows ? text("nvrtc-builtins64_{}", kMajor) : text("libnvrtc-builtins.so.{}.", kMajor)};
  }
  if (library == NvidiaLibrary::CublasLt) {
    return {kOnWindows ? text("cublasLt64_{}.dll", kMajor) : text("libcublasLt.so.{}", kMajor), package("cublas"),
            "nvidia-cublas" + suffix};
  }
  return {kOnWindows ? "cudnn64_9.dll" : "libcudnn.so.9", "cudnn", text("nvidia-cudnn-cu{}", kMajor),
          kOnWindows ? "cudnn_" : ""};
}

// Under the root of a toolkit or a wheel.
std::vector<fs::path> library_folders() {
  if (kOnWindows) return {"bin/x64", "bin/x86_64", "bin"};
  return {"lib64", "lib"};
}

std::vector<std::string> places_of(const Description& wanted) {
  std::vector<std::string> places{wanted.file};
  for (const std::string& root : {environment(kOnWindows ? "CUDA_PATH" : "CUDA_HOME").value_or(""),
                                  std::string(kOnWindows ? "" : "/usr/local/cuda")}) {
    if (root.empty()) continue;
    for (const fs::path& folder : library_folders()) places.push_back((path_of(root) / folder / wanted.file).string());
  }
  for (const fs::path& folder : library_folders()) {
    const fs::path package = fs::path("nvidia") / wanted.package / folder;
    if (const auto found = find_in_python_environments(module_folder(), package, wanted.file))
      places.push_back(found->string());
  }
  return places;
}

void load_beside(const fs::path& library, std::string_view prefix) {
  std::error_code error;
  for (const fs::path& entry : list_folder(library.parent_path(), error)) {
    const std::string name = entry.filename().string();
    if (name.starts_with(prefix) && (!kOnWindows || name.ends_with(".dll")))
      SharedLibrary::open(std::array{entry.string()});
  }
}

}  // namespace

SharedLibrary open_nvidia_library(NvidiaLibrary library) {
  const Description wanted = describe(library);
  try {
    SharedLibrary opened = SharedLibrary::open(places_of(wanted));
    if (!wanted.companions.empty()) load_beside(opened.path(), wanted.companions);
    return opened;
  } catch (const Error& error) {
    fail(ErrorKind::DeviceUnavailable, "{}; install the CUDA {} toolkit, or: pip install {}", error.what(), kMajor,
         wanted.wheel);
  }
}

}  // namespace lw::codegen
