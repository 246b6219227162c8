// The mock's NVRTC. A cubin is its own source.
#include <nvrtc.h>

#include <cstring>

// A test may set this, and then decides which compiles fail.
extern "C" {
bool (*mock_compile_fails)() = nullptr;
}

namespace {

const char* source_of(nvrtcProgram program) { return reinterpret_cast<const char*>(program); }

}  // namespace

// The version is in the disk cache's keys, so no real GPU is ever given these cubins.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 99;
  *minor = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/, int /*count*/,
                               const char* const* /*headers*/, const char* const* /*names*/) {
  *program = reinterpret_cast<nvrtcProgram>(const_cast<char*>(source));
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram /*program*/, int /*count*/, const char* const* /*options*/) {
  return mock_compile_fails != nullptr && mock_compile_fails() ? NVRTC_ERROR_OUT_OF_MEMORY : NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) {
  *bytes = std::strlen(source_of(program));
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  std::memcpy(cubin, source_of(program),
              std::strlen(source_of(program)));  // NOLINT(bugprone-not-null-terminated-result)
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, size_t* bytes) {
  *bytes = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* /*log*/) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* /*program*/) { return NVRTC_SUCCESS; }
const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "NVRTC_ERROR_OUT_OF_MEMORY"; }
