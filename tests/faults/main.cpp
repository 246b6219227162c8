#include <gtest/gtest.h>

#include "base/os.h"
#include "base/process.h"
#include "faults/injection.h"
#include "support/system.h"

int main(int argc, char** argv) {
  lw::set_environment_default("LANEWAY_CACHE_DIR", (lw::module_folder() / "kernel-cache").string());
  lw::set_environment_default("LANEWAY_LOG", "off");  // many faults earn a warning
  laneway::test::wrap_driver();
  // Compiling and tuning cost nothing there, so every case does both anew.
  if (laneway::test::gpu_is_mocked()) laneway::test::set_variable("LANEWAY_CACHE_SIZE", "0");
  const laneway::test::Exposure spared(false);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
