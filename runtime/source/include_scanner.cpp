#include "runtime/source/include_scanner.hpp"

#include <llvm/ADT/StringExtras.h>

#include <cstring>

namespace cukiln::source {
namespace {

bool is_word_char(char c) { return llvm::isAlnum(c) || c == '_' || c == '$' || (c & 0x80) != 0; }
bool ends_line(char c) { return c == '\n' || c == '\r'; }

/// Where the last word that may name a header starts, or is spliced. Most of a header lies after it.
std::size_t last_mention(std::string_view text) {
  std::size_t last = 0;
  const auto each = [&](std::string_view word, const auto& counts) {
    const char* const end = text.data() + text.size();
    for (const char* at = text.data() + last;
         (at = static_cast<const char*>(::memmem(at, end - at, word.data(), word.size()))) != nullptr; ++at) {
      if (counts(at)) last = at - text.data();
    }
  };
  for (const std::string_view word : {"include", "import"}) each(word, [](const char*) { return true; });
  each("\\",
       [&](const char* at) { return at != text.data() && llvm::StringRef("includmpor").contains(at[-1]); });
  return last;
}

/// As much of the preprocessor's lexer as it takes to tell directives from comments and literals.
class IncludeLexer {
 public:
  explicit IncludeLexer(std::string_view text) : text_(text) { skip_splices(); }

  std::vector<Include> run() {
    bool line_start = true;
    const std::size_t last = last_mention(text_);
    while (skip_blanks(), !done() && at_ <= last) {
      const char c = peek();
      if (line_start && (take('#') || take_pair('%', ':'))) {
        directive();
      } else if (c == '"' || c == '\'') {
        literal();
      } else if (llvm::isDigit(c)) {
        number();
      } else if (is_word_char(c)) {
        identifier();
      } else {
        advance();
      }
      line_start = ends_line(c);
    }
    return std::move(found_);
  }

 private:
  bool done() const { return at_ >= text_.size(); }
  char peek() const { return done() ? '\n' : text_[at_]; }

  void skip_splices() {
    while (peek() == '\\') {
      const std::string_view rest = text_.substr(at_ + 1);
      if (!rest.starts_with('\n') && !rest.starts_with("\r\n")) return;
      at_ += rest.front() == '\n' ? 2 : 3;
    }
  }

  void advance() {
    if (!done()) ++at_;
    if (peek() == '\\') skip_splices();
  }

  bool take(char c) {
    if (peek() != c) return false;
    advance();
    return true;
  }

  bool take_pair(char first, char second) {
    const std::size_t start = at_;
    if (take(first) && take(second)) return true;
    at_ = start;
    return false;
  }

  void skip_to(char c) { at_ = std::min(text_.find(c, at_), text_.size()); }

  /// Spaces and comments, up to the end of the line.
  void skip_blanks() {
    while (!ends_line(peek())) {
      if (llvm::isSpace(peek())) {
        advance();
      } else if (take_pair('/', '/')) {
        while (!ends_line(peek())) advance();
      } else if (take_pair('/', '*')) {
        while (skip_to('*'), !done() && !take_pair('*', '/')) advance();
      } else {
        return;
      }
    }
  }

  const std::string& word() {
    word_.clear();
    for (; is_word_char(peek()); advance()) word_ += peek();
    return word_;
  }

  /// An unpaired quote, as in "#error don't", ends with its line.
  void literal() {
    const char quote = peek();
    advance();
    while (!ends_line(peek()) && !take(quote)) {
      if (take('\\') && ends_line(peek())) return;
      advance();
    }
  }

  void raw_literal() {
    constexpr std::size_t max_delimiter = 16;
    const std::size_t length = text_.substr(at_ + 1, max_delimiter + 1).find('(');
    if (length == std::string_view::npos) return literal();
    std::string close = ")";
    close.append(text_.substr(at_ + 1, length)).push_back('"');
    const std::size_t end = text_.find(close, at_ + length + 2);
    at_ = end == std::string_view::npos ? text_.size() : end + close.size();
    skip_splices();
  }

  /// Takes the separators of 1'000 with it.
  void number() {
    while (is_word_char(peek()) || peek() == '.' || peek() == '\'') advance();
  }

  void identifier() {
    const std::string& name = word();
    if (peek() == '"' && (name == "R" || name == "LR" || name == "uR" || name == "UR" || name == "u8R")) {
      raw_literal();
    } else if (name == "__has_include" || name == "__has_include_next") {
      const bool next = name.ends_with("next");
      skip_blanks();
      if (take('(') && !header_name(next)) found_.push_back({.form = Include::Form::macro_probe});
    }
  }

  void directive() {
    skip_blanks();
    const std::string& name = word();
    const bool next = name == "include_next";
    if ((name == "include" || name == "import" || next) && !header_name(next) && !ends_line(peek()))
      found_.push_back({.form = Include::Form::macro});
  }

  bool header_name(bool next) {
    skip_blanks();
    const bool angled = peek() == '<';
    if (!angled && peek() != '"') return false;
    Include include{.form = angled ? Include::Form::angled : Include::Form::quoted, .next = next};
    const char close = angled ? '>' : '"';
    for (advance(); !ends_line(peek()) && peek() != close; advance()) include.name += peek();
    if (peek() == close) {
      advance();
      if (!include.name.empty()) found_.push_back(std::move(include));
    }
    return true;
  }

  std::string_view text_;
  std::size_t at_ = 0;
  std::string word_;
  std::vector<Include> found_;
};

}  // namespace

std::vector<Include> scan_includes(std::string_view text) { return IncludeLexer(text).run(); }

}  // namespace cukiln::source
