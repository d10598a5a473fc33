#include "tools/cli/output.hpp"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/Unicode.h>

#include "cache/files.hpp"
#include "cache/text.hpp"

namespace cukiln::cli {
namespace {

void print_escaped(llvm::raw_ostream& stream, llvm::StringRef text) {
  std::string lines;
  do {
    const auto [line, rest] = text.split('\n');
    llvm::SmallVector<llvm::StringRef> pieces;
    line.rtrim('\r').split(pieces, '\t');
    for (const llvm::StringRef piece : pieces) lines.append(cache::printable(piece)).push_back('\t');
    lines.back() = '\n';
    text = rest;
  } while (!text.empty());
  stream << lines;
}

std::size_t width_of(llvm::StringRef cell) {
  const int width = llvm::sys::unicode::columnWidthUTF8(cell);
  return width < 0 ? cell.size() : width;
}

}  // namespace

json::Value json_text(std::string_view bytes) {
  return json::isUTF8(bytes) ? std::string(bytes) : json::fixUTF8(bytes);
}

json::Array json_texts(const std::vector<std::string>& items) {
  json::Array array;
  for (const std::string& item : items) array.push_back(json_text(item));
  return array;
}

json::Object to_json(const KernelResources& resources) {
  return json::Object{{"registers", resources.registers},
                      {"static_shared_bytes", resources.static_shared_bytes},
                      {"stack_bytes", resources.stack_bytes},
                      {"spill_store_bytes", resources.spill_store_bytes},
                      {"spill_load_bytes", resources.spill_load_bytes},
                      {"max_threads", resources.max_threads},
                      {"parameter_bytes", json::Array(resources.parameter_bytes)}};
}

json::Object to_json(const Error& error) {
  json::Object object{{"code", name_of(error.code())}, {"message", json_text(error.what())}};
  if (!error.log().empty()) object["log"] = json_text(error.log());
  if (llvm::Expected<json::Value> entry = json::parse(error.manifest_entry())) {
    object["manifest_entry"] = std::move(*entry);
  } else {
    llvm::consumeError(entry.takeError());
  }
  return object;
}

void print_json(const json::Value& document) { llvm::outs() << llvm::formatv("{0:2}\n", document); }

void print_line(std::string_view text) { print_escaped(llvm::outs(), text); }

void print_note(std::string_view text) {
  llvm::outs().flush();
  print_escaped(llvm::errs(), text);
}

void print_error(const Error& error) {
  print_note(std::string("cukiln: ") + error.what());
  if (!error.log().empty()) print_note(error.log());
}

void write_output(const std::string& path, const std::string& bytes) {
  if (!llvm::sys::fs::exists(path) ||
      llvm::sys::fs::get_file_type(path, false) == llvm::sys::fs::file_type::regular_file) {
    return cache::replace_file(cache::FileSystem::real(), path, {bytes});
  }
  std::error_code error;
  llvm::raw_fd_ostream stream(path, error);
  if (!error) {
    (stream << bytes).flush();
    error = stream.error();
    stream.clear_error();
  }
  if (error) throw Error(ErrorCode::io, "cannot write " + path + ": " + error.message());
}

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    if (right_aligned_.back()) heading.erase(0, 1);
  }
  if (!headings.empty()) add(headings);
}

void Table::add(const std::vector<std::string>& cells) {
  widths_.resize(std::max(widths_.size(), cells.size()));
  for (std::size_t column = 0; column < cells.size(); ++column) {
    const std::string cell = cache::printable(cells[column]);
    widths_[column] = std::max(widths_[column], width_of(cell));
    text_.append(cell).push_back('\t');
  }
  text_.push_back('\n');
}

void Table::print() const {
  for (llvm::StringRef rest = text_, row; !rest.empty();) {
    std::tie(row, rest) = rest.split('\n');
    std::string line;
    for (std::size_t column = 0; !row.empty(); ++column) {
      const auto [cell, others] = row.split('\t');
      const std::size_t padding = widths_[column] - width_of(cell);
      const bool right = column < right_aligned_.size() && right_aligned_[column];
      line.append(right ? padding : 0, ' ').append(cell).append(right ? 2 : padding + 2, ' ');
      row = others;
    }
    llvm::outs() << llvm::StringRef(line).rtrim(' ') << '\n';
  }
}

}  // namespace cukiln::cli
