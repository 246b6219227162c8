#include <gtest/gtest.h>

#include "base/os.h"
#include "base/process.h"

int main(int argc, char** argv) {
  // Tests leave the user's own kernel cache alone.
  lw::set_environment_default("LANEWAY_CACHE_DIR", (lw::module_folder() / "kernel-cache").string());
  // Streams that share a hardware queue wait for each other, and some tests stall a stream on purpose.
  lw::set_environment_default("CUDA_DEVICE_MAX_CONNECTIONS", "32");
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
