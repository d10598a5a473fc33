#include "cache/remote/signer.hpp"

#include <gtest/gtest.h>
#include <llvm/ADT/StringExtras.h>

namespace cukiln::cache {

TEST(Signer, IsHmacSha256OfTheNameAZeroAndTheValue) {
  // printf 'name\0value' | openssl dgst -sha256 -hmac secret
  EXPECT_EQ(llvm::toHex(Signer("secret").sign("name", "value"), true),
            "d238dcea6e1380f480bed9a75699a3fa31eecd53329a3d2c76c4958087364c59" + llvm::toHex("value", true));
}

TEST(Signer, AValueHoldsOnlyUnderItsNameAndSecret) {
  std::string stored = Signer("secret").sign("name", "value");
  EXPECT_EQ(Signer("secret").verify("name", stored), "value");
  EXPECT_FALSE(Signer("secret").verify("other", stored));
  EXPECT_FALSE(Signer("other").verify("name", stored));
  EXPECT_FALSE(Signer("secret").verify("name", stored + "!"));
  EXPECT_FALSE(Signer("secret").verify("name", "short"));
}

}  // namespace cukiln::cache
