#include "cache/output_file.hpp"

#include <gmock/gmock.h>

#include "testing/rigs/scratch.hpp"

namespace cukiln::cache {

TEST(OutputFile, SyncsTheFileThenRenamesItThenSyncsItsFolder) {
  struct Watched : FileSystem {
    int fsync(int fd) override {
      struct stat status {};
      fstat(fd, status);
      steps.emplace_back(S_ISDIR(status.st_mode) ? "folder" : "file");
      return FileSystem::fsync(fd);
    }
    int rename(const std::string& from, const std::string& to) override {
      steps.emplace_back("rename");
      return FileSystem::rename(from, to);
    }
    std::vector<std::string> steps;
  } files;
  const test::ScratchDir dir;
  OutputFile(dir / "out", {"text", [](std::string_view) { return true; }}).write({"a", "b"}, files);
  EXPECT_THAT(files.steps, testing::ElementsAre("file", "rename", "folder"));
  EXPECT_EQ(test::read_file(dir / "out"), "ab");
}

}  // namespace cukiln::cache
