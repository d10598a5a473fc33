// What commands print. Names from users' files pass through here, so that they cannot break JSON or drive a
// terminal.
#pragma once

#include <llvm/Support/JSON.h>

#include <cukiln/binary.hpp>
#include <cukiln/error.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "cache/output_file.hpp"

namespace cukiln::cli {

namespace json = llvm::json;

/// Any bytes as a JSON string; those that are not UTF-8 become U+FFFD.
json::Value json_text(std::string_view bytes);
json::Array json_texts(const std::vector<std::string>& items);
json::Object to_json(const KernelResources& resources);
/// Its code and message, and its log and manifest entry where it has them.
json::Object to_json(const Error& error);

/// The command's one document, on standard output.
void print_json(const json::Value& document);

/// Text of one line or several, escaped, with a final newline.
void print_line(std::string_view text);
/// The same on standard error.
void print_note(std::string_view text);
/// "cukiln: " and the message, then any log, on standard error.
void print_error(const Error& error);

/// A cubin, PTX or SASS.
bool starts_like_compiled_code(std::string_view first_bytes);
constexpr cache::OutputKind compiled_code{"compiled code", starts_like_compiled_code};

/// Aligned columns of escaped text.
class Table {
 public:
  /// A heading that starts with '>' aligns its column to the right. With no headings there is no heading row.
  explicit Table(std::vector<std::string> headings = {});
  void add(const std::vector<std::string>& cells);
  void print() const;

 private:
  std::vector<bool> right_aligned_;
  std::vector<std::size_t> widths_;
  /// Tabs end cells and newlines end rows, so that a long table costs no more than its text.
  std::string text_;
};

}  // namespace cukiln::cli
