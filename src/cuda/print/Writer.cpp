#include "cuda/print/Writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "cuda/print/Helpers.h"

namespace unweave::cuda {
namespace {

constexpr size_t kWidth = 120, kIndent = 2, kContinuation = 4, kShortestPiece = 40;

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isWordCharacter(char c) { return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool isPrintable(char c) { return c >= ' ' && c <= '~'; }

/// The space at which to break code that may take `room` columns: the last of those in the fewest brackets, after a
/// comma or a logical operator if there is one. It is npos if there is none outside a string.
size_t breakIn(std::string_view code, size_t room) {
  size_t best = std::string_view::npos;
  int depth = 0, bestRank = 0;
  bool isInString = false;
  for (size_t i = 1; i < code.size() && (i <= room || best == std::string_view::npos); ++i) {
    char before = code[i - 1];
    if (isInString && before == '\\') {
      ++i;
      continue;
    }
    isInString ^= before == '"';
    if (isInString) continue;
    depth += (before == '(' || before == '[' || before == '{') - (before == ')' || before == ']' || before == '}');
    depth += 2 * (code.substr(i).starts_with("<<<") - code.substr(i).starts_with(">>>"));
    if (code[i] != ' ' || i < std::min(room / 2, kShortestPiece) || isWordCharacter(before) || before == ')') continue;
    int rank = std::string_view(",;&|?:").find(before) != std::string_view::npos ? depth : depth + 100;
    if (best == std::string_view::npos || rank <= bestRank) std::tie(best, bestRank) = std::pair(i, rank);
  }
  return best;
}

}  // namespace

std::string identifier(std::string_view name) {
  std::string word;
  bool isGap = false;
  for (char c : name) {
    if (isWordCharacter(c)) word += isGap && !word.empty() ? std::string{'_', c} : std::string{c};
    isGap = !isWordCharacter(c);
  }
  // Names that start so belong to the compiler.
  if (word.starts_with("__")) word.erase(0, word.find_first_not_of('_'));
  return word.empty() || isDigit(word[0]) ? "t" + word : word;
}

std::string stringLiteral(std::string_view text) {
  std::string literal = "\"";
  for (char c : text) {
    if (c == '\n') {
      literal += "\\n";
    } else if (c == '"' || c == '\\' || (c == '?' && literal.back() == '?')) {
      literal += {'\\', c};
    } else {
      literal += isPrintable(c) ? std::string{c} : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    }
  }
  return literal + '"';
}

std::string commentText(std::string_view text) {
  std::string safe(text);
  std::ranges::replace_if(safe, [](char c) { return !isPrintable(c) || c == '\\' || c == '?'; }, '_');
  return safe;
}

std::string joined(const std::vector<std::string>& items, std::string_view separator) {
  return fmt::to_string(fmt::join(items, separator));
}

std::string Names::claim(std::string_view wish, bool mayHide) {
  std::string stem = identifier(wish), name = stem;
  for (unsigned n = 2; taken_.contains(name) || (mayHide && isReserved(name)); ++n)
    name = fmt::format("{}{}{}", stem, stem == "t" || stem.back() == '_' ? "" : "_", n);
  taken_.insert(name);
  return order_.emplace_back(name);
}

void Names::closeScope() {
  for (; order_.size() > scopes_.back(); order_.pop_back()) taken_.erase(order_.back());
  scopes_.pop_back();
}

std::string Writer::citation(ir::Location origin) {
  if (!origin || (origin.line == cited_.line && origin.file == cited_.file)) return "";
  cited_ = origin;
  if (origin.file == mainFile_) return fmt::format("// line {}", origin.line);
  return fmt::format("// {}:{}", commentText(origin.file.substr(origin.file.rfind('/') + 1)), origin.line);
}

void Writer::line(const std::string& code, ir::Location origin) {
  size_t margin = std::min(depth_ * kIndent, kWidth / 2);
  std::string note = citation(origin);
  if (!note.empty() && margin + code.size() + 2 + note.size() > kWidth)
    text_.append(margin, ' ').append(std::exchange(note, "")).append("\n");

  std::string_view rest = code;
  size_t indent = margin;
  while (indent + rest.size() > kWidth) {
    size_t end = breakIn(rest, kWidth - indent);
    if (end == std::string_view::npos) break;
    text_.append(indent, ' ').append(rest.substr(0, end)).append("\n");
    rest.remove_prefix(end + 1);
    indent = margin + kContinuation;
  }
  text_.append(indent, ' ').append(rest).append(note.empty() ? "" : "  ").append(note).append("\n");
}

void Writer::comment(std::string_view paragraph, std::string_view indent) {
  std::string safe = commentText(paragraph), start = std::string(depth_ * kIndent, ' ') + "//", row = start;
  for (size_t from = 0, to = 0; from < safe.size(); from = to + 1) {
    to = std::min(safe.find(' ', from), safe.size());
    if (row.size() + 1 + to - from > kWidth && row != start)
      text_ += std::exchange(row, start + std::string(indent)) + "\n";
    row += " " + safe.substr(from, to - from);
  }
  text_ += row + "\n";
}

void Writer::blankLine() {
  if (!text_.empty() && !text_.ends_with("\n\n")) text_ += "\n";
}

void Writer::open(const std::string& head, ir::Location origin) {
  line(head.empty() ? "{" : head + " {", origin);
  ++depth_;
}

void Writer::reopen(const std::string& head) {
  --depth_;
  open("} " + head);
}

void Writer::close(std::string_view tail) {
  --depth_;
  line("}" + std::string(tail));
  if (depth_ == 0) cited_ = {};
}

}  // namespace unweave::cuda
