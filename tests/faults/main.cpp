#include <gtest/gtest.h>

#include <cstdlib>

#include "base/os.h"
#include "faults/injection.h"

int main(int argc, char** argv) {
  setenv("LANEWAY_CACHE_DIR", (lw::module_folder() / "kernel-cache").c_str(), 0);
  setenv("LANEWAY_LOG", "off", 0);  // many faults earn a warning
  laneway::test::wrap_driver();
  // Compiling and tuning cost nothing there, so every case does both anew.
  if (laneway::test::gpu_is_mocked()) setenv("LANEWAY_CACHE_SIZE", "0", 1);
  const laneway::test::Exposure spared(false);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
