"""laneway.dll as it is installed, and programs that link it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# It needs no C library, since Microsoft's is not to be had here. Its result is its exit status.
FOR_MICROSOFTS_ABI = r"""
#include <laneway/laneway.h>

int start(void) {
  static const laneway_option device = {"device", "reference"};
  static const int64_t shape[] = {1, 3};
  static laneway_named_tensor inputs[] = {{"x"}, {"ids"}};
  static const laneway_request request = {sizeof(request), .inputs = inputs, .input_count = 2};
  laneway_runtime* runtime;
  laneway_model* model;
  laneway_tensor *x, *ids, *y;
  if (laneway_runtime_create(&device, 1, &runtime)) return 1;
  if (laneway_model_load(runtime, "absent.onnx", 0, 0, &model) != LANEWAY_FILE_ERROR) return 2;
  if (laneway_model_load(runtime, "../mes modèles 模型/example.onnx", 0, 0, &model)) return 3;
  if (laneway_model_input(model, 0)->shape[1] != 3) return 4;
  if (laneway_tensor_create(0, LANEWAY_MEMORY_HOST, LANEWAY_FLOAT32, shape, 2, &x)) return 5;
  if (laneway_tensor_create(0, LANEWAY_MEMORY_HOST, LANEWAY_INT64, shape, 1, &ids)) return 6;
  for (int i = 0; i < 3; ++i) ((float*)laneway_tensor_data(x))[i] = 10;
  *(int64_t*)laneway_tensor_data(ids) = 0;
  inputs[0].tensor = x;
  inputs[1].tensor = ids;
  if (laneway_model_run(model, &request, &y)) return 7;
  const int result = (int)*(float*)laneway_tensor_data(y);
  laneway_model_release(model);
  laneway_runtime_release(runtime);
  return result;
}

int _fltused;
"""

# Windows stops all other threads before it tells a DLL of the exit, and they may hold any lock.
EXITS_WITH_WORK_IN_FLIGHT = r"""
#include <windows.h>

#include <laneway/onnxruntime.hpp>
#include <laneway/pipeline.hpp>
#include <thread>

int main(int, char** argv) {
  const laneway::Runtime runtime({.device = argv[1], .trace = "trace.json"});
  const laneway::Model model = runtime.load(L"example.onnx");
  static float x[3];
  static int64_t ids[1];
  const laneway::Tensors inputs{{"x", laneway::Tensor::wrap(x, laneway::DType::Float32, {1, 3})},
                                {"ids", laneway::Tensor::wrap(ids, laneway::DType::Int64, {1})}};
  for (int i = 0; i < 8; ++i) {
    std::thread([&] {
      while (true) model.submit(inputs).get();
    }).detach();
  }
  while (runtime.stats().succeeded < 200) Sleep(1);
  std::exit(42);
}
"""

USES_THE_PLUGIN = r"""
#include <windows.h>

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

int main() {
  const auto get_base = (decltype(&OrtGetApiBase))GetProcAddress(LoadLibraryW(L"onnxruntime.dll"), "OrtGetApiBase");
  Ort::InitApi(get_base()->GetApi(ORT_API_VERSION));
  Ort::Env env;
  env.RegisterExecutionProviderLibrary("laneway", _wgetenv(L"PLUGIN"));
  std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  std::erase_if(devices, [](auto device) { return device.EpName() != std::string("LanewayExecutionProvider"); });
  Ort::SessionOptions options;
  Ort::KeyValuePairs settings;
  settings.Add("device", "reference");
  options.AppendExecutionProvider_V2(env, devices, settings);
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  Ort::Session session(env, L"example.onnx", options);
  env.UnregisterExecutionProviderLibrary("laneway");

  float x[] = {10, 10, 10};
  int64_t ids[] = {0}, shape[] = {1, 3};
  const char* names[] = {"x", "ids", "y"};
  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const Ort::Value inputs[] = {Ort::Value::CreateTensor(host, x, 3, shape, 2),
                               Ort::Value::CreateTensor(host, ids, 1, shape, 1)};
  return (int)*session.Run(Ort::RunOptions(), names, inputs, 2, names + 2, 1)[0].GetTensorData<float>();
}
"""


@pytest.fixture
def prefix(run, build_dir, folder):
    run("cmake", "--install", build_dir, "--prefix", folder / "installed")
    return folder / "installed"


def test_the_dll_exports_the_c_api_and_needs_only_windows(run, prefix):
    header = "".join(file.read_text() for file in (ROOT / "include/laneway").glob("*.h"))
    declared = set(re.findall(r"^LANEWAY_API [^(]*\b(laneway_\w+)\(", header, re.MULTILINE))
    assert "laneway_model_run" in declared
    assert set(re.findall(r"(\S+) @\d+", (prefix / "lib/laneway.def").read_text())) == declared
    for binary in ("laneway.dll", "laneway.exe"):
        needed = re.findall(r"DLL Name: (\w+)", run("x86_64-w64-mingw32-objdump", "-p", prefix / "bin" / binary))
        assert "KERNEL32" in needed
        assert set(needed) <= {"ADVAPI32", "KERNEL32", "SHELL32", "msvcrt"}


def test_the_examples_build_against_the_installed_package(run, prefix, example):
    toolchain = ["--toolchain", ROOT / "cmake/mingw-w64.cmake", "-DCMAKE_EXE_LINKER_FLAGS=-static"]
    run("cmake", "-S", ROOT / "examples", "-B", "built", *toolchain, f"-Dlaneway_DIR={prefix}/lib/cmake/laneway")
    run("cmake", "--build", "built", "--parallel", "2")
    for device in ("reference", "cpu"):
        assert "y float32 starts with 11.0" in run("built/plain_c.exe", example, device, WINEPATH=f"Z:{prefix}/bin")
        assert "y float32 starts with" in run("built/many_threads.exe", example, device, WINEPATH=f"Z:{prefix}/bin")


def test_a_program_for_microsofts_abi_links_it(run, prefix, folder, example):
    (folder / "program.c").write_text(FOR_MICROSOFTS_ABI, encoding="utf-8")
    run("clang", "--target=x86_64-pc-windows-msvc", "-ffreestanding", f"-I{prefix}/include", "-c", "program.c")
    run("lld-link", f"/def:{prefix}/lib/laneway.def", "/machine:x64", "/out:laneway.lib")
    run("lld-link", "program.o", "laneway.lib", "/entry:start", "/subsystem:console", "/out:program.exe")
    run("program.exe", status=6 * 10 + 5, WINEPATH=f"Z:{prefix}/bin")


def test_a_program_may_exit_with_work_in_flight(run, prefix, folder, build_dir, example):
    (folder / "program.cpp").write_text(EXITS_WITH_WORK_IN_FLIGHT)
    flags = ["-std=c++20", "-static", f"-I{prefix}/include", "-o", "program.exe"]
    run("x86_64-w64-mingw32-g++-posix", *flags, "program.cpp", prefix / "lib/liblaneway.dll.a")
    for device in 20 * ["reference", "cuda"]:
        run("program.exe", device, status=42, WINEPATH=f"Z:{prefix}/bin;Z:{build_dir}/mock-gpu")


def test_onnx_runtime_s_own_dll_loads_the_plugin(run, build_dir, folder, example):
    """ONNX Runtime cannot register a library from a path such as the prefix's, whose letters no code page holds."""
    (folder / "program.cpp").write_text(USES_THE_PLUGIN)
    flags = ["-std=c++20", "-static", "-isystem", ROOT / ".cache/ort/include", "-o", "program.exe"]
    run("x86_64-w64-mingw32-g++-posix", *flags, "program.cpp")
    ort = f"Z:{ROOT}/.cache/windows/Lib/site-packages/onnxruntime/capi"
    run(
        "program.exe",
        status=6 * 10 + 5,
        WINEPATH=ort,
        PLUGIN=f"Z:{build_dir}/laneway_ort_plugin.dll".replace("/", "\\"),
    )
