#include <gtest/gtest.h>

#include <cstdlib>

#include "base/os.h"

int main(int argc, char** argv) {
  // Tests leave the user's own kernel cache alone.
  setenv("LANEWAY_CACHE_DIR", (lw::module_folder() / "kernel-cache").c_str(), 0);
  // Streams that share a hardware queue wait for each other, and some tests stall a stream on purpose.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
