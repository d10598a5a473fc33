// Random trees of headers, options and edits. After each edit, cuKiln's cubin must be plain NVRTC's.
#include "testing/rigs/plain_nvrtc.hpp"

#include <random>

#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {
namespace {

namespace fs = std::filesystem;

/// Each header adds numbers to one table, so the cubin shows every file that was included, in order.
class RandomTree {
 public:
  RandomTree(const ScratchDir& dir, unsigned seed) : source(dir / "src/k0.cu"), dir_(dir), random_(seed) {
    // "c" and "mixed" have every name, so that most includes find one.
    for (int level = 0; level < levels; ++level) {
      for (const char* folder : {"c", "mixed"})
        dir_.write(folder + ("/" + name(level)), header(level, false));
    }
    dir_.write("mixed/cuda_runtime_api.h", "");
    for (int count = 0; count < 12; ++count) write_header();
    write_source();
    choose_options();
  }

  void edit() {
    const int kind = pick(12);
    if (kind < 5) return write_header();
    if (kind < 7) return static_cast<void>(fs::remove(any_path(pick(levels))));
    if (kind < 9) return link();
    if (kind == 9) return choose_options();
    if (kind == 10) return write_source();
    const std::string renamed = dir_ / ("src/k" + std::to_string(pick(3)) + ".cu");
    fs::rename(source, renamed);
    source = renamed;
  }

  std::string source;
  std::vector<std::string> options;

 private:
  static constexpr int levels = 4;

  int pick(int count) { return static_cast<int>(random_() % count); }
  std::string one_of(const std::vector<std::string>& choices) { return choices[pick(std::ssize(choices))]; }
  static std::string name(int level) { return "h" + std::to_string(level) + ".h"; }
  std::string any_path(int level) {
    return dir_ / (one_of({"src", "src/sub", "a", "a/sub", "b", "common", "far/b", "far/common"}) + "/" +
                   name(level));
  }

  std::string include(int level) {
    const std::string plain = one_of({"\"" + name(level) + "\"", "<" + name(level) + ">"});
    const std::string elsewhere = "\"" + one_of({"sub/", "../common/", "./"}) + name(level) + "\"";
    const std::string operand = one_of({plain, elsewhere});
    return one_of({"#include " + plain + "\n", "#undef NAME\n#define NAME " + plain + "\n#include NAME\n",
                   "#if __has_include(" + operand + ")\n#include " + operand + "\n#endif\n",
                   "#undef NAME\n#define NAME " + elsewhere + "\n#if HAS(NAME)\n#include NAME\n#endif\n",
                   "#if HAS(" + elsewhere + ")\n77,\n#endif\n"});
  }

  std::string header(int level, bool may_go_on) {
    std::string text = one_of({"", "#pragma once\n"}) + std::to_string(pick(1000)) + ",\n" +
                       one_of({"", "", "tail(__FILE__),\n"});
    if (may_go_on && pick(3) == 0) text += "#include_next <" + name(level) + ">\n";
    for (int deeper = level + 1; deeper < levels; ++deeper) text += pick(2) == 0 ? include(deeper) : "";
    return text;
  }

  void write_header() {
    const int level = pick(levels);
    const std::string path = any_path(level);
    fs::remove(path);
    dir_.write(fs::path(path).lexically_relative(dir_.path()), header(level, true));
  }

  void link() {
    const int level = pick(levels);
    const std::string target = any_path(level);
    const std::string path = any_path(level);
    if (path == target || !fs::is_regular_file(fs::symlink_status(target))) return;
    fs::remove(path);
    fs::create_directories(fs::path(path).parent_path());
    const int kind = pick(3);
    kind == 0 ? fs::create_symlink(target, path)
              : (kind == 1 ? fs::create_hard_link(target, path) : fs::copy(target, path));
  }

  void write_source() {
    std::string text = R"(
      #define HAS(x) __has_include(x)
      // Of the last part of a path, which is the same wherever the compiler is told that it lies.
      constexpr int tail(const char* path, int sum = 0) { return !*path ? sum : tail(path + 1, *path == '/' ? 0 : sum + *path); }
      __constant__ int table[] = {
      #ifdef V
      V,
      #endif
    )" + one_of({"", "tail(__FILE__),\n"});
    for (int count = 0; count < 4; ++count) text += include(pick(levels));
    fs::create_directories(dir_ / "src");
    std::ofstream(source) << text << "};\n__global__ void k(int* p) { *p = table[*p]; }\n";
  }

  void choose_options() {
    options.clear();
    for (int count = pick(4); count > 0; --count)
      options.push_back("-I" + dir_ / one_of({"a", "b", "far/b", "a/sub", "src"}));
    options.push_back("-I" + dir_ / one_of({"c", "mixed"}));
    for (int count = pick(4); count > 0; --count)
      options.push_back(options.back().starts_with("-D") ? "-UV" : one_of({"-UV", "-DV=1", "-DV=2"}));
    if (pick(3) == 0)
      options.push_back("--pre-include=" +
                        dir_.write("first.h", "#undef V\n#define V " + std::to_string(pick(9))));
  }

  const ScratchDir& dir_;
  std::mt19937 random_;
};

class AgainstPlainNvrtc : public RuntimeTest,
                          public ::testing::WithParamInterface<std::tuple<CompilerMode, unsigned>> {};

INSTANTIATE_TEST_SUITE_P(, AgainstPlainNvrtc,
                         ::testing::Combine(::testing::Values(CompilerMode::worker, CompilerMode::in_process),
                                            ::testing::Range(0U, 3U)));

TEST_P(AgainstPlainNvrtc, TheCubinIsTheSameAfterEveryEdit) {
  const auto [mode, seed] = GetParam();
  const PlainNvrtc plain(runtime.compiler_info());
  Runtime lasting(with({.compiler = mode}));
  RandomTree tree(dir, 2 * seed + static_cast<unsigned>(mode) + 1000 * ::testing::GTEST_FLAG(random_seed));
  int compiled = 0;
  for (int step = 0; step < 25; ++step, tree.edit()) {
    const std::string expected = plain.cubin(tree.source, tree.options);
    compiled += expected.empty() ? 0 : 1;
    Runtime fresh(with({.compiler = mode}));
    for (Runtime* chosen : {&lasting, &fresh}) {
      std::string found;
      try {
        found = chosen
                    ->compile(Template::from_file(tree.source, {.options = tree.options}).specialize("k"),
                              hopper())
                    ->cubin;
      } catch (const Error& error) {
        ASSERT_TRUE(expected.empty()) << "step " << step << ": " << error.what();
      }
      ASSERT_TRUE(found == expected) << "step " << step << (chosen == &fresh ? ", from the disk" : "");
    }
  }
  EXPECT_GT(compiled, 5);
}

}  // namespace
}  // namespace cukiln::test
