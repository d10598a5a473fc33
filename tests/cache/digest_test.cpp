#include "cache/digest.hpp"

#include <gtest/gtest.h>

namespace cukiln::cache {

TEST(Digest, IsCanonicalXxh3) { EXPECT_EQ(Digest::of("").hex(), "99aa06d3014798d86001c324468d497f"); }

TEST(Digest, ReadsBackOnlyItsOwnHex) {
  Digest digest = Digest::of("kernel");
  EXPECT_EQ(Digest::from_hex(digest.hex()), digest);
  EXPECT_FALSE(Digest::from_hex(digest.hex().substr(1)));
  EXPECT_FALSE(Digest::from_hex(std::string(32, 'g')));
  EXPECT_FALSE(Digest::from_hex(std::string(32, 'A')));
}

TEST(Hasher, KeepsFieldsApart) {
  EXPECT_NE(Hasher().add("ab").add("c").finish(), Hasher().add("a").add("bc").finish());
  EXPECT_NE(Hasher().add("a").finish(), Hasher().add("a").add("").finish());
  EXPECT_EQ(Hasher().add("a").finish(), Digest::of({"\1\0\0\0\0\0\0\0a", 9}));
}

}  // namespace cukiln::cache
