#include <gmock/gmock.h>

#include "base/byte_size.h"
#include "base/decimal.h"
#include "base/error.h"

namespace lw::test {
namespace {

TEST(TypedNumbers, SizesAreReadAsPeopleWriteThem) {
  constexpr uint64_t kGibibyte = uint64_t{1} << 30U;
  const std::vector<std::pair<uint64_t, std::vector<const char*>>> spellings{
      {2 * kGibibyte,
       {"2GiB", "2Gi", "2g", " 2 gib\r\n", "\t2 Gi B", "2\xC2\xA0GiB", "2048Mi", "2 gibibytes", "2.GiB"}},
      {kGibibyte / 2, {"512Mi", ".5GiB", "0.50 Gi", "536870912", "536870912 bytes", "+512M"}},
      {2'000'000'000,
       {"2GB", "2e9", "2E+09", "2000000000.0", "2_000_000_000", "2,000,000,000", "2 000 MB", "2 Gigabytes", "2e3MB"}},
      {1'100'000'000, {"1.1GB", "1,100.0 MB"}},
      {751'619'276, {"751619276.8", "0.7GiB"}},
      {0, {"0", "0.0", "0GiB"}}};
  for (const auto& [bytes, texts] : spellings) {
    for (const char* written : texts) EXPECT_EQ(parse_byte_size(written, "budget"), bytes) << written;
  }
}

TEST(TypedNumbers, ASizeThatIsUnclearNamesTheCause) {
  const std::vector<std::pair<const char*, std::vector<const char*>>> mistakes{
      {"no number", {"", "GiB", "inf", "nan"}},
      {"one number", {".", "1..5G", "2 5GiB", "2.000.000", "1GiB 512MiB", "0x100"}},
      {"comma is ambiguous", {"1,5GiB", "1,500 MB", "1.500,000 MB"}},
      {"negative", {"-1", "-2GiB"}},
      {"unit is none", {"2 GiBs", "80%", "2e"}},
      {"too large", {"99999999999T", "1e400", "1e99999999999999999999"}},
      {"without a unit", {"1.5", "0.8"}},
      {"less than a byte", {"1e-9KB"}}};
  for (const auto& [cause, texts] : mistakes) {
    for (const char* written : texts) {
      EXPECT_THAT([&] { parse_byte_size(written, "budget"); }, testing::ThrowsMessage<Error>(testing::HasSubstr(cause)))
          << written;
    }
  }
}

TEST(TypedNumbers, IntegersAreExactInAnyNotation) {
  for (const char* written : {"1000", "1000.0", "1e3", "1.0E+3", "10000e-1", "01000", "1000.000000000000000000000"}) {
    EXPECT_EQ(parse_integer<int>(written), 1000) << written;
  }
  EXPECT_EQ(parse_integer<int64_t>("9007199254740993.0"), 9007199254740993);
  EXPECT_EQ(parse_integer<int64_t>("-9.223372036854775808e18"), INT64_MIN);
  EXPECT_EQ(parse_integer<uint64_t>("18446744073709551615.0"), UINT64_MAX);
  EXPECT_EQ(parse_integer<uint8_t>("-0.0"), 0);
  EXPECT_EQ(parse_integer<uint8_t>("-1"), std::nullopt);
  EXPECT_EQ(parse_integer<int8_t>("-129"), std::nullopt);
  for (const char* bad :
       {"", "-", "e3", "1e", "1.5", "1e-1", "1.0000000000000000000001", "9223372036854775808", "1e19"}) {
    EXPECT_EQ(parse_integer<int64_t>(bad), std::nullopt) << bad;
  }
}

}  // namespace
}  // namespace lw::test
