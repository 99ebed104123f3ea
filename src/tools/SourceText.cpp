#include "tools/SourceText.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace unweave::tools {
namespace {

/// Empty if there is no such line.
std::string lineOf(std::istream&& text, unsigned number) {
  std::string line;
  for (unsigned i = 0; i < number; ++i)
    if (!std::getline(text, line)) return "";
  // A carriage return or an escape must not act on the terminal.
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
  return line.erase(line.find_last_not_of(' ') + 1);
}

std::string excerpt(const SourceText& source, ir::Location where) {
  constexpr size_t MostShown = 160;
  std::string line = where.file == source.path ? lineOf(std::istringstream(source.text), where.line)
                                               : lineOf(std::ifstream(std::string(where.file)), where.line);
  size_t skipped = where.column > MostShown ? where.column - MostShown / 2 : 0;
  if (line.size() <= skipped) return "";
  std::string text = fmt::format("\n{:5} | {}", where.line, line.substr(skipped, MostShown));
  return where.column == 0 ? text : fmt::format("{}\n      | {:>{}}", text, '^', where.column - skipped);
}

}  // namespace

std::string SourceText::quote(const ir::Diagnostic& diagnostic) const {
  std::vector<ir::Location> places = {diagnostic.location};
  for (const ir::Diagnostic::Note& note : diagnostic.notes) places.push_back(note.location);

  std::istringstream rendered(diagnostic.render());
  std::string quoted, line;
  for (size_t i = 0; std::getline(rendered, line); ++i)
    quoted += (i == 0 ? "" : "\n") + line + (i < places.size() ? excerpt(*this, places[i]) : "");
  return quoted;
}

}  // namespace unweave::tools
