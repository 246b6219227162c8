#include "base/host_copy.h"

#include <cstring>

#include "support/threads.h"

namespace lw {
namespace {

TEST(HostCopy, ReportsEachStretchOnceItIsThere) {
  laneway::test::on_threads(3, [](uint32_t thread) {
    for (const size_t bytes : {size_t{1}, size_t{700001}, size_t{5000003}}) {
      std::vector<std::byte> from(bytes);
      for (size_t i = 0; i < bytes; i += 251) from[i] = static_cast<std::byte>(1 + thread + i % 199);
      std::vector<std::byte> to(bytes);
      size_t reported = 0;
      copy_in_pieces(to.data(), from.data(), bytes, [&](size_t first, size_t end) {
        EXPECT_EQ(first, reported);
        EXPECT_EQ(std::memcmp(&to[first], &from[first], end - first), 0);
        reported = end;
      });
      EXPECT_EQ(reported, bytes);
    }
  });
}

}  // namespace
}  // namespace lw
