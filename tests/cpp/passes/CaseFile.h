// The cases of one pass. docs/testing.md describes the format.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace unweave::test {

struct Case {
  enum class Verdict : uint8_t { Missing, Gives, Unchanged, Fails };

  std::string title;
  unsigned line = 0;
  std::vector<std::string> commands;
  /// The lines up to the verdict, and that too. All but the input are comments in IR.
  std::string input;
  Verdict verdict = Verdict::Missing;
  std::string phrase;  ///< Of the error.
  std::string output;  ///< The lines after the verdict.
};

struct CaseFile {
  CaseFile(std::string pass, const std::string& text);
  std::string text() const;

  std::string pass, preamble;
  std::vector<Case> cases;
};

struct Failure {
  std::string problem;
  /// What the passes gave, if the fault is only that the case expects something else.
  std::optional<std::string> output;
};

/// Nothing if the case holds.
std::optional<Failure> judge(const CaseFile& file, const Case& tried);

}  // namespace unweave::test
