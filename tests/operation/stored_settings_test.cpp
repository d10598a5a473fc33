// The manifests and tuning files of the first release, which wrote these fixtures, mean what they meant.
#include <cukiln/deploy.hpp>
#include <cukiln/operation/tuned.hpp>
#include <cukiln/testing/operations.hpp>
#include <fstream>
#include <regex>

namespace cukiln::test {
namespace {

TEST(FirstRelease, ItsManifestOfEveryOperationExpands) {
  Runtime runtime;
  EXPECT_GE(read_manifest(runtime, CUKILN_RELEASE1 "/operations.json", {&ops::catalogue()}).variants.size(),
            48U);
}

TEST(FirstRelease, EachOfItsTuningResultsStillApplies) {
  const std::string path = CUKILN_RELEASE1 "/tuning.json";
  Runtime runtime({.tuning = path});
  std::ifstream file(path);
  int records = 0;
  for (std::string line; std::getline(file, line);) {
    std::smatch name, shape;
    if (!std::regex_search(line, name, std::regex(R"x("op": ?"(.*?)")x"))) continue;
    ASSERT_TRUE(std::regex_search(line, shape, std::regex(R"("shape": ?\{(.*?)\})")));
    const std::string settings =
        std::regex_replace(shape.str(1), std::regex(R"x("(\w+)": ?"(.*?)",?)x"), "$1=$2 ");
    const kit::Operation& operation = kit::find_operation(name.str(1));
    const auto plan = kit::make_plan(runtime, operation, operation.parse(kit::split_settings(settings)),
                                     Target::parse("sm_90a"));
    EXPECT_TRUE(!Tuning::of(runtime)
                     .records_of(operation.name(), kit::tuning_shape(operation, plan->values()))
                     .empty())
        << line;
    ++records;
  }
  EXPECT_GT(records, 100);
}

}  // namespace
}  // namespace cukiln::test
