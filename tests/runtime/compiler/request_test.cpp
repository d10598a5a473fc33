#include "runtime/compiler/request.hpp"

#include <set>

#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {
namespace {

struct Keyed {
  std::string source = "#include \"a.h\"\n";
  TemplateOptions options{.headers = {{"a.h", "#include \"b.h\"\n"}, {"b.h", "// b\n"}, {"unused.h", ""}}};
  std::string kernel = "k<1>";
  Target target = hopper();
  DebugInfo debug = DebugInfo::none;

  std::string key() const {
    return Request(Template::from_string(source, options).specialize(kernel), target, debug).key.hex();
  }
};

TEST(RequestKey, ChangesWithEveryInput) {
  const std::function<void(Keyed&)> changes[] = {
      [](Keyed&) {},
      [](Keyed& k) { k.source += ' '; },
      [](Keyed& k) { k.options.headers["a.h"] += ' '; },
      [](Keyed& k) { k.options.headers["b.h"] += ' '; },
      [](Keyed& k) {
        k.options.defines = {"A", "B"};
      },
      [](Keyed& k) {
        k.options.defines = {"B", "A"};
      },
      [](Keyed& k) { k.options.defines = {"AB"}; },
      [](Keyed& k) { k.options.options = {"AB"}; },
      [](Keyed& k) { k.options.options = {"--pre-include=unused.h"}; },
      [](Keyed& k) {
        k.options.options = {"-UA", "-DA"};
      },
      [](Keyed& k) {
        k.options.options = {"-DA", "-UA"};
      },
      [](Keyed& k) {
        k.options.kernels = {"k<1>", "k<3>"};
      },
      [](Keyed& k) { k.options.link = {Template::from_string("")}; },
      [](Keyed& k) { k.options.compiler = Compiler::nvcc; },
      [](Keyed& k) { k.kernel = "k<2>"; },
      [](Keyed& k) { k.target = Target::parse("sm_90"); },
      [](Keyed& k) { k.debug = DebugInfo::lineinfo; },
      [](Keyed& k) { k.debug = DebugInfo::device; }};
  std::set<std::string> keys;
  for (const auto& change : changes) {
    Keyed keyed;
    change(keyed);
    EXPECT_TRUE(keys.insert(keyed.key()).second) << "change " << &change - changes;
  }
}

TEST(RequestKey, IgnoresSpacingUnreachedHeadersAndAByteOrderMark) {
  Keyed keyed{.kernel = " k< 1 > "};
  keyed.options.headers["unused.h"] = "edited";
  keyed.options.headers["b.h"].insert(0, "\xEF\xBB\xBF");
  EXPECT_EQ(keyed.key(), Keyed().key());
}

TEST(RequestKey, HoldsNoPath) {
  const ScratchDir dir;
  const Keyed keyed;
  dir.write("mes en-têtes/a.h", keyed.options.headers.at("a.h"));
  dir.write("mes en-têtes/b.h", keyed.options.headers.at("b.h"));
  const Template on_disk =
      Template::from_file(dir.write("other name.cu", keyed.source), {.include_dirs = {dir / "mes en-têtes"}});
  EXPECT_EQ(Request(on_disk.specialize("k<1>"), hopper(), DebugInfo::none).key.hex(), keyed.key());
}

// Bundles are indexed by it, so a change here makes every user's bundle stale.
TEST(RequestKey, IsTheSameInEveryRelease) {
  const Keyed keyed;
  const Request request(Template::from_string(keyed.source, keyed.options).specialize(keyed.kernel), hopper(),
                        DebugInfo::none);
  EXPECT_EQ(request.format1_key().value().hex(), "fe5621c35d2d166305e2d4e56204c161");
  EXPECT_EQ(request.key.hex(), "86b8c45740ea1df7bc1618a378a46a67");
}

TEST(ArtifactKey, AddsTheCompilerAndTheToolkitHeaders) {
  const cache::Digest request = cache::Digest::of("request");
  const std::set<cache::Digest> keys{artifact_key(request, {.compiler = "a"}),
                                     artifact_key(request, {.compiler = "b"}),
                                     artifact_key(request, {.compiler = "a", .toolkit = "13"}),
                                     artifact_key(cache::Digest::of("other"), {.compiler = "a"})};
  EXPECT_EQ(keys.size(), 4U);
}

}  // namespace
}  // namespace cukiln::test
