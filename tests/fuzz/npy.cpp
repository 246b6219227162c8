// Any bytes give a tensor that can be written and read back, or an error about the input.
#include "cli/npy.h"

#include <cstring>
#include <sstream>

#include "base/values.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lw::Tensor tensor;
  try {
    tensor = lw::cli::decode_npy({reinterpret_cast<const char*>(data), size});
  } catch (const lw::Error& error) {
    if (error.kind() != lw::ErrorKind::InvalidInput) throw;
    return 0;
  }
  std::ostringstream written;
  lw::cli::write_npy(written, tensor);
  const lw::Tensor again = lw::cli::decode_npy(written.str());
  lw::ensure(again.shape == tensor.shape, "a shape survives being written");
  if (tensor.dtype == lw::DType::String) {
    lw::ensure(strings_of(again) == strings_of(tensor), "strings survive being written");
  } else if (tensor.dtype != lw::DType::BFloat16) {
    lw::ensure(std::memcmp(again.data, tensor.data, tensor.bytes()) == 0, "numbers survive being written");
  }
  return 0;
}
