#include "cache/explain.hpp"

#include <gtest/gtest.h>

#include "cache/bundle.hpp"
#include "testing/rigs/cache_client.hpp"
#include "testing/rigs/scratch.hpp"

namespace cukiln::cache {
using namespace test;

class Explain : public testing::Test {
 protected:
  std::string explained() const {
    std::string lines;
    for (const Difference& difference : differences(cached, requested))
      lines.append(difference.describe()) += ';';
    return lines;
  }

  Inputs cached = sample_entry(128).inputs;
  Inputs requested = cached;
};

TEST_F(Explain, NamesNothingThatIsTheSame) {
  requested.parts[0].name = "renamed.cu";
  EXPECT_EQ(explained(), "");
}

TEST_F(Explain, NamesTheFilesThatChanged) {
  cached.parts.push_back({"old.cuh", Digest::of("old")});
  requested.parts[0].digest = requested.parts[1].digest = Digest::of("edited");
  requested.parts.push_back({"new\x1b.cuh", Digest::of("new")});
  EXPECT_EQ(explained(),
            "source scale.cu changed;header new\\x1b.cuh is new;header old.cuh is no longer used;header "
            "tile.cuh changed;");
}

TEST_F(Explain, NamesTheArgumentEvenAmongNestedOnes) {
  cached.instantiation = "gemm<Tile<64,32>,(1>2),128>";
  requested.instantiation = "gemm<Tile<64,32>,(1>2),256,true>";
  EXPECT_EQ(explained(), "argument 3: 128 -> 256;argument 4: (none) -> true;");
}

TEST_F(Explain, NamesTheOption) {
  requested.options = {"-DTILE=128", "--use_fast_math", "-lineinfo"};
  EXPECT_EQ(explained(), "option -DTILE: -DTILE=64 -> -DTILE=128;option -lineinfo: (none) -> -lineinfo;");
  requested.options = {"--use_fast_math", "-DTILE=64"};
  EXPECT_EQ(explained(), "option order: -DTILE=64 --use_fast_math -> --use_fast_math -DTILE=64;");
}

TEST_F(Explain, NamesTheTargetAndTheCompiler) {
  requested.target = "sm_80";
  requested.compiler = "NVRTC 12.8";
  requested.toolkit = "12.8";
  EXPECT_EQ(
      explained(),
      "target: sm_90a -> sm_80;nvrtc: NVRTC 13.0 (build 0123abcd) -> NVRTC 12.8;toolkit: 13.0 -> 12.8;");
}

TEST_F(Explain, PicksTheNearestRelatedEntry) {
  ScratchDir dir;
  Cache cache({.dir = dir.path()});
  Entry unrelated = sample_entry(1);
  unrelated.inputs.instantiation = "other<float,128>";
  unrelated.inputs.parts[0].digest = Digest::of("other");
  plant(folder_at(dir.path()), unrelated);
  EXPECT_EQ(cache.explain_miss(requested), "the cache has no entry of this kernel or its source");

  for (int number = 120; number < 136; ++number) plant(folder_at(dir.path()), sample_entry(number));
  plant(folder_at(dir.path()), sample_key(2), "damaged");
  requested.target = "sm_80";
  EXPECT_EQ(cache.explain_miss(requested),
            "against entry " + sample_key(128).hex() + ": target: sm_90a -> sm_80");
}

TEST_F(Explain, LooksInBundlesWhereTheCompilerDoesNotMatter) {
  ScratchDir dir;
  BundleWriter writer;
  writer.add(sample_entry(64));
  writer.write(dir / "b");
  requested.compiler = "another";
  EXPECT_EQ(Cache({.bundles = {dir / "absent", dir / "b"}}).explain_miss(requested),
            "against entry " + sample_key(64).hex() + " of " + dir / "b" + ": argument 2: 64 -> 128");
}

}  // namespace cukiln::cache
