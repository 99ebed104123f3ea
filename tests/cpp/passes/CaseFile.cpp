#include "passes/CaseFile.h"

#include <algorithm>
#include <sstream>

#include "passes/PassTable.h"
#include "support/Rewrites.h"

namespace unweave::test {
namespace {

using Verdict = Case::Verdict;

std::optional<std::string> after(std::string_view start, const std::string& line) {
  return line.starts_with(start) ? std::optional(line.substr(start.size())) : std::nullopt;
}

/// Errors count lines from the start of the file.
std::unique_ptr<ir::Function> parseAt(size_t line, const std::string& text, const CaseFile& file) {
  return ir::parse(std::string(line - 1, '\n') + text, file.pass + ".ir");
}

std::string firstDifference(const std::string& expected, const std::string& given) {
  size_t start = expected.rfind('\n', std::ranges::mismatch(expected, given).in1 - expected.begin() - 1) + 1;
  auto lineOf = [&](const std::string& text) { return text.substr(start, text.find('\n', start) - start); };
  return "expected: " + lineOf(expected) + "\nbut got:  " + lineOf(given);
}

std::optional<Failure> compare(const CaseFile& file, const Case& tried, const ir::Function& result) {
  std::string named = ir::print(result), given = anonymous(result);
  bool isUnchanged = given == anonymous(*parseAt(tried.line, tried.input, file));
  if (tried.verdict == Verdict::Fails) return Failure{"expected an error, but got:\n" + named};
  if (tried.verdict == Verdict::Unchanged)
    return isUnchanged ? std::nullopt : std::optional(Failure{"expected no change, but got:\n" + named});
  if (isUnchanged) return Failure{"nothing changed; if that is right, write UNCHANGED"};
  try {
    size_t line = tried.line + std::ranges::count(tried.input, '\n');
    std::string expected = anonymous(*parseAt(line, tried.output, file));
    if (given == expected) return std::nullopt;
    return Failure{firstDifference(expected, given) + "\nin:\n" + named, named};
  } catch (const ir::Error& error) {
    return Failure{error.what(), named};
  }
}

std::optional<Failure> run(const CaseFile& file, const Case& tried) {
  std::unique_ptr<ir::Function> function = parseAt(tried.line, tried.input, file);
  ir::verify(*function);
  try {
    for (const std::string& command : tried.commands) runCommand(command, function);
  } catch (const ir::Error& error) {
    bool isExpected = tried.verdict == Verdict::Fails && error.kind() != ir::ErrorKind::Internal &&
                      std::string_view(error.what()).find(tried.phrase) != std::string_view::npos;
    if (isExpected) return std::nullopt;
    throw;
  }
  return compare(file, tried, *function);
}

}  // namespace

CaseFile::CaseFile(std::string name, const std::string& text) : pass(std::move(name)) {
  std::istringstream lines(text);
  unsigned number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (auto title = after("; CASE: ", line)) cases.push_back({*title, number, {pass}});
    if (cases.empty() || cases.back().verdict != Verdict::Missing) {
      (cases.empty() ? preamble : cases.back().output) += line + '\n';
      continue;
    }
    Case& current = cases.back();
    current.input += line + '\n';
    if (auto pipeline = after("; RUN: ", line)) {
      current.commands.clear();
      std::istringstream commands(*pipeline);
      for (std::string command; std::getline(commands >> std::ws, command, '|');) current.commands.push_back(command);
    } else if (auto phrase = after("; FAILS: ", line)) {
      current.verdict = Verdict::Fails;
      current.phrase = *phrase;
    } else if (line == "; GIVES:" || line == "; UNCHANGED") {
      current.verdict = line == "; GIVES:" ? Verdict::Gives : Verdict::Unchanged;
    }
  }
}

std::string CaseFile::text() const {
  std::string all = preamble;
  for (const Case& each : cases) all += each.input + each.output;
  return all;
}

std::optional<Failure> judge(const CaseFile& file, const Case& tried) {
  auto isOfFile = [&](const std::string& command) { return command.substr(0, command.find(' ')) == file.pass; };
  if (tried.verdict == Verdict::Missing) return Failure{"the case has no line GIVES, UNCHANGED or FAILS"};
  if (tried.verdict != Verdict::Gives && tried.output.find_first_not_of('\n') != std::string::npos)
    return Failure{"only a new CASE may follow UNCHANGED or FAILS"};
  if (std::ranges::none_of(tried.commands, isOfFile)) return Failure{"the case does not run '" + file.pass + "'"};
  try {
    return run(file, tried);
  } catch (const std::exception& error) {
    return Failure{error.what()};
  }
}

}  // namespace unweave::test
