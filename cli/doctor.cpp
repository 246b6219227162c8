#include <laneway/laneway.h>

#include <algorithm>
#include <array>
#include <functional>

#include "base/paths.h"
#include "base/private_files.h"
#include "cli/bench/gpu.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "codegen/disk_cache.h"
#include "codegen/nvidia_library.h"
#include "cuda/gpu.h"
#include "ort/library.h"

namespace lw::cli {
namespace {

using codegen::NvidiaLibrary;

// Prints what `examine` finds or, if it throws, the cause and what is lost.
bool check_part(std::string_view part, std::string_view loss, const std::function<std::string()>& examine) {
  constexpr std::string_view kColumns = "{:<14}{:<9}{}";
  try {
    print_line(text(kColumns, part, "ok", examine()));
    return true;
  } catch (const Error& error) {
    print_line(text(kColumns, part, "missing", error.what()));
    print_line(text(kColumns, "", "", text("Without it, {}.", loss)));
    return false;
  }
}

std::string where_is(const SharedLibrary& library) { return printable(library.path().lexically_normal().string()); }
std::string where_is(const std::string& loaded) { return where_is(SharedLibrary::open({&loaded, 1})); }

std::string examine_driver() {
  cuda::driver();
  const GpuInfo first = describe_gpu(0);
  return text("{}for CUDA {}, {}", first.driver ? *first.driver + ", " : "", first.cuda,
              where_is(codegen::kDriverLibrary));
}

std::string examine_gpu(int ordinal) {
  const cuda::Gpu& gpu = cuda::Gpu::get(ordinal);
  return text("{}, sm_{}, {} multiprocessors, {} free of {}", printable(gpu.name), gpu.target.architecture,
              gpu.multiprocessors, format_bytes(gpu.free_bytes()), format_bytes(gpu.total_bytes));
}

// Whether the first can be used.
bool check_gpus() {
  const std::string loss = text(
      "there is no cuda device. It needs an NVIDIA GPU from Turing on, with driver {} or "
      "later; in a container, also `--gpus all`",
      CUDA_VERSION / 1000 == 12 ? 525 : 580);
  if (!check_part("driver", loss, examine_driver)) return false;
  int count = 0;
  cuda::check(cuda::driver().cuDeviceGetCount(&count), "count the GPUs");
  bool has_first = false;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const bool is_usable =
        check_part(text("cuda:{}", ordinal), "models must run elsewhere", [&] { return examine_gpu(ordinal); });
    if (ordinal == 0) has_first = is_usable;
  }
  return has_first;
}

std::string examine_nvrtc() {
  const SharedLibrary library = codegen::open_nvidia_library(NvidiaLibrary::Nvrtc);
  int (*get_version)(int*, int*) = nullptr;
  library.bind(get_version, "nvrtcVersion");
  int major = 0;
  int minor = 0;
  get_version(&major, &minor);
  return text("{}.{}, {}", major, minor, where_is(library));
}

// cuBLASLt and cuDNN number their versions alike.
std::string examine_rival(NvidiaLibrary which, const char* symbol) {
  const SharedLibrary library = codegen::open_nvidia_library(which);
  size_t (*get_version)() = nullptr;
  library.bind(get_version, symbol);
  const size_t version = get_version();
  return text("{}.{}.{}, {}", version / 10000, version / 100 % 100, version % 100, where_is(library));
}

std::string examine_ort(const std::string& path) {
  const ort::Library& library = path.empty() ? ort::Library::find() : ort::Library::open(library_path(path));
  const auto short_name = [](const std::string& name) {
    return printable(name.substr(0, name.find("ExecutionProvider")));
  };
  return text("{}, {}; providers: {}", printable(library.version()), where_is(library.name()),
              join(library.providers(), ", ", short_name));
}

std::string examine_cache() {
  namespace fs = std::filesystem;
  const codegen::DiskCache cache = codegen::DiskCache::from_environment();
  const std::string folder = printable(cache.folder.string());
  constexpr const char* kCure = "set LANEWAY_CACHE_DIR to a folder of your own";
  if (cache.folder.empty()) fail(ErrorKind::File, "there is no home folder; {}", kCure);
  if (const std::string risk = who_else_can_write(cache.folder); !risk.empty())
    fail(ErrorKind::File, "{} {}; {}", folder, risk, kCure);

  // Permissions do not show a disk that is full or read-only.
  const fs::path probe = cache.path_of(codegen::cache_key({"doctor"}));
  try {
    write_file_atomically(probe, "probe");
  } catch (const Error& error) {
    fail(ErrorKind::File, "{}; {}", error.what(), kCure);
  }
  std::error_code error;
  fs::remove(probe, error);

  uint64_t bytes = 0;
  for (const fs::path& entry : list_folder(cache.folder, error)) {
    const uint64_t size = fs::file_size(entry, error);
    if (!error && entry.extension() == probe.extension()) bytes += size;
  }
  return text("{}, holding {} of at most {}", folder, format_bytes(bytes), format_bytes(cache.limit));
}

}  // namespace

int doctor(const std::string& ort_library) {
  print_line(
      text("Laneway {}, built for CUDA {}, on {} cores\n", laneway_version(), CUDA_VERSION / 1000, usable_cores()));
  const bool has_gpu = check_gpus();
  const bool has_nvrtc = check_part("NVRTC", "cuda cannot load a model", examine_nvrtc);
  check_part("cuBLASLt", "cuda still runs, but large matrix products may be slower",
             [] { return examine_rival(NvidiaLibrary::CublasLt, "cublasLtGetVersion"); });
  check_part("cuDNN", "cuda still runs, but large convolutions may be slower",
             [] { return examine_rival(NvidiaLibrary::Cudnn, "cudnnGetVersion"); });
  const bool has_ort = check_part("ONNX Runtime", "there is no cpu or ort:PROVIDER device, and no operator falls back",
                                  [&] { return examine_ort(ort_library); });
  check_part("ORT plugin", "ONNX Runtime cannot use Laneway, and there is no `laneway exec`",
             [] { return printable(find_plugin().string()); });
  check_part("server", "there is no `laneway serve`", [] { return where_is(open_server()); });
  check_part("cache", "kernels are compiled and tuned at each start", examine_cache);

  const bool runs = has_gpu ? has_nvrtc : has_ort;
  print_line(runs ? text("\nBy default, models run on {}.", has_gpu ? "cuda:0" : "cpu")
                  : "\nBy default, no model can run.");
  return runs ? 0 : 1;
}

}  // namespace lw::cli
