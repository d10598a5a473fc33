#include "runtime/source/include_scanner.hpp"

#include <gmock/gmock.h>

namespace cukiln::source {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> included_names(std::string_view text) {
  std::vector<std::string> names;
  for (const Include& include : scan_includes(text)) names.push_back(include.name);
  return names;
}

TEST(IncludeScanner, FindsEverySpellingOfADirective) {
  EXPECT_THAT(
      included_names("#include <a>\r\n  #  include\"b c\"\n/**/#/**/include /*\n*/ <d>\n#inc\\\nlude <e>\n"
                     "%:include <f>\n#if 0\n#include_next <g>\n#elif __has_include( <h> )\n#include <last>"),
      ElementsAre("a", "b c", "d", "e", "f", "g", "h", "last"));
}

TEST(IncludeScanner, SkipsCommentsAndLiterals) {
  EXPECT_THAT(included_names("// \\\n#include <a>\n/*\n#include <b>\n*/\nR\"x(\n#include <c>\n)\"\n)x\";\n"
                             "x = \"/*\"; y = 1'000; z = '\"';\n#error don't\n#include <real>\n"),
              ElementsAre("real"));
}

TEST(IncludeScanner, GivesEachOperandsForm) {
  std::vector<Include::Form> forms;
  for (const Include& include :
       scan_includes("#include \"a\"\n#include <b>\n#include HEADER(x) // why\n#if __has_include(X)\n"))
    forms.push_back(include.form);
  using enum Include::Form;
  EXPECT_THAT(forms, ElementsAre(quoted, angled, macro, macro_probe));
}

}  // namespace
}  // namespace cukiln::source
