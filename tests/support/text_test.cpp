#include "support/text.hpp"

#include <gtest/gtest.h>

#include <cukiln/testing/errors.hpp>

namespace cukiln {
using namespace std::chrono_literals;

TEST(Text, SizesAsPeopleWriteThem) {
  EXPECT_EQ(parse_size("0", "x"), 0U);
  EXPECT_EQ(parse_size("4096", "x"), 4096U);
  EXPECT_EQ(parse_size("12B", "x"), 12U);
  EXPECT_EQ(parse_size("2G", "x"), 2'000'000'000U);
  EXPECT_EQ(parse_size(" 1.5 gb\n", "x"), 1'500'000'000U);
  EXPECT_EQ(parse_size("2Gi", "x"), 1U << 31);
  EXPECT_EQ(parse_size("64KiB", "x"), 1U << 16);
}

TEST(Text, ABadSizeNamesItsSetting) {
  for (const char* text : {"", "G", "-1", "2X", "1e3", "nan", "inf", "99999999999T", "1,5G"}) {
    EXPECT_TRUE(test::fails_with([&] { parse_size(text, "--max-size"); }, ErrorCode::invalid_argument,
                                 {"--max-size", text, "500M"}));
  }
}

TEST(Text, Ages) {
  EXPECT_EQ(parse_age("90", "x"), 90s);
  EXPECT_EQ(parse_age("15m", "x"), 15min);
  EXPECT_EQ(parse_age("1.5d", "x"), 36h);
  EXPECT_TRUE(
      test::fails_with([] { parse_age("3y", "--max-age"); }, ErrorCode::invalid_argument, {"--max-age"}));
  EXPECT_EQ(format_age(-5s), "0s");
  EXPECT_EQ(format_age(119min), "1h");
  EXPECT_EQ(format_age(480h), "20d");
}

TEST(Text, SizesAsPeopleReadThem) {
  EXPECT_EQ(format_size(999), "999 B");
  EXPECT_EQ(format_size(12'345), "12.3 kB");
  EXPECT_EQ(format_size(999'999), "1.0 MB");
  EXPECT_EQ(format_size(~std::uint64_t{0}), "18.4 EB");
}

TEST(Text, NamesCannotDriveATerminal) {
  EXPECT_EQ(printable("naïve 核.cu"), "naïve 核.cu");
  EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(printable("\xc2\x9b"), "\\xc2\\x9b");
  EXPECT_EQ(printable("caf\xe9.cu"), "caf\\xe9.cu");
  EXPECT_EQ(printable("cut\xe6\xa0"), "cut\\xe6\\xa0");
}

}  // namespace cukiln
