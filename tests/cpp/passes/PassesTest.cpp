// Runs the files in tests/ir, which are found when the program starts. See docs/testing.md.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "ir/Pass.h"
#include "ir/Text.h"
#include "passes/CaseFile.h"
#include "passes/PassTable.h"

namespace unweave::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::string contentsOf(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::vector<fs::path> filesUnder(const char* folder) {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(fs::path(UNWEAVE_ROOT) / folder))
    if (entry.is_regular_file()) paths.push_back(entry.path());
  std::ranges::sort(paths);
  return paths;
}

std::vector<fs::path> caseFiles() {
  std::vector<fs::path> paths = filesUnder("tests/ir");
  std::erase_if(paths, [](const fs::path& path) { return path.extension() != ".ir"; });
  return paths;
}

using Pass = testing::TestWithParam<fs::path>;

TEST_P(Pass, DoesAsItsFileSays) {
  const fs::path& path = GetParam();
  CaseFile file(path.stem(), contentsOf(path));
  EXPECT_NE(std::ranges::count(file.cases, Case::Verdict::Gives, &Case::verdict), 0) << "no case shows it at work";
  bool isUpdated = false;
  for (Case& each : file.cases) {
    std::optional<Failure> failure = judge(file, each);
    if (failure && failure->output && std::getenv("UNWEAVE_UPDATE_IR")) {
      each.output = *failure->output + (&each == &file.cases.back() ? "" : "\n");
      isUpdated = true;
    } else if (failure) {
      ADD_FAILURE_AT(path.c_str(), each.line) << each.title << '\n' << failure->problem;
    }
  }
  if (isUpdated) std::ofstream(path) << file.text();
}

INSTANTIATE_TEST_SUITE_P(Ir, Pass, testing::ValuesIn(caseFiles()), [](const auto& test) {
  std::string name = test.param.stem();
  std::ranges::replace(name, '-', '_');
  return name;
});

/// The first arguments of `run` and `inspect`, in the sources that can call them.
std::set<std::string> passesOfTheCompiler() {
  std::set<std::string> names;
  for (const fs::path& path : filesUnder("src")) {
    std::string text = contentsOf(path);
    if (text.find("#include \"ir/Pass.h\"") == std::string::npos) continue;
    std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
    for (std::string_view call : {"run(\"", "inspect(\""}) {
      for (size_t at = 0; (at = text.find(call, at)) != std::string::npos;) {
        at += call.size();
        names.insert(text.substr(at, text.find('"', at) - at));
      }
    }
  }
  return names;
}

TEST(Passes, EachThatTheCompilerRunsHasAFile) {
  std::set<std::string> passes = passesOfTheCompiler();
  // It starts from CUDA, and has tests/cpp/frontend.
  passes.erase("lower");
  std::vector<std::string> files;
  for (const fs::path& path : caseFiles()) files.push_back(path.stem());
  EXPECT_THAT(files, testing::UnorderedElementsAreArray(passes));
  EXPECT_THAT(passNames(), testing::UnorderedElementsAreArray(passes));
}

TEST(Passes, OneThatLeavesInvalidIrIsNamed) {
  auto kernel = ir::parse("kernel @k() {\n%a = not true : bool\n}");
  auto spoil = [](ir::Function& function) { function.body().front().addOperand(function.boolean(true)); };
  EXPECT_THAT([&] { ir::pass::run("spoil", spoil, *kernel); },
              testing::ThrowsMessage<ir::Error>(testing::AllOf(HasSubstr("wrong types"), HasSubstr("'spoil'"))));
}

TEST(CaseFile, AWrongCaseFails) {
  std::string dead = "func @f() {\n%a = not true : bool\n}\n", empty = "func @f() {\n}\n";
  const std::pair<std::string, std::string> cases[] = {
      {dead + "; GIVES:\nfunc @f() {\nfail\n}", "expected:   fail\nbut got:  }"},
      {dead + "; GIVES:\nfunc @f() {\njump\n}", "dead-code.ir:7: error: unknown operation"},
      {dead + "; UNCHANGED", "expected no change"},
      {dead + "; FAILS: refused", "expected an error"},
      {dead, "has no line GIVES"},
      {empty + "; GIVES:\n" + empty, "nothing changed"},
      {empty + "; UNCHANGED\n" + dead, "only a new CASE"},
      {"func @f() {\nbarrier\n}\n; FAILS: outside a kernel", "outside a kernel"},
      {"; RUN: simplify\n" + empty + "; UNCHANGED", "does not run 'dead-code'"},
      {"; RUN: dead-code | polish\n" + empty + "; UNCHANGED", "no pass 'polish'"},
      {"; RUN: dead-code gently\n" + empty + "; UNCHANGED", "no option 'gently'"},
  };
  for (const auto& [text, problem] : cases) {
    CaseFile file("dead-code", "; CASE: wrong\n" + text);
    EXPECT_THAT(judge(file, file.cases.at(0)).value_or(Failure{}).problem, HasSubstr(problem)) << text;
  }
}

}  // namespace
}  // namespace unweave::test
