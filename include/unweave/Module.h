// The C++ API starts here:
//
//   auto scale = unweave::Module::load("scale.cu")["scale"].withShape({.grid = {4, 1, 1}, .block = {256, 1, 1}});
//   auto pullback = scale.vjp({{x, 2.0, out}}, {.wrt = {{"x"}}});
//   auto gradients = pullback({{"out", cotangent}});
#pragma once

#include <filesystem>
#include <map>

#include "unweave/Entry.h"
#include "unweave/Error.h"

namespace unweave {

struct Options {
  std::vector<std::string> includeDirs;
  std::vector<std::pair<std::string, std::string>> defines;
  /// "cpu", "cuda" or "interpreter". By default it follows where the arrays live.
  std::optional<std::string> backend;
  /// The loops of kernels that start on these lines of the file run from the host, with one launch for each iteration.
  std::vector<unsigned> evaluatedLoops;
  /// The __syncthreads() on these lines of the file wait for the whole grid.
  std::vector<unsigned> gridBarriers;
  /// Headers that may be missing, as an #include names them or as wildcard patterns. The caller vouches that they do
  /// not change the entries that are used.
  std::vector<std::string> skipIncludes;
};

/// One CUDA source file, with its global variables. Copies share both, and may be used from several threads.
class Module {
 public:
  struct Declaration {
    std::string name;
    std::string signature;
    unsigned line = 0;
    bool isTemplate = false;
  };

  /// A header that was not read.
  struct SkippedInclude {
    std::string name;
    std::string file;  ///< That includes it.
    unsigned line = 0;
    std::string reason;  ///< Such as "was not found".
    /// If it was skipped by request: the macros that the source went on to test, and found undefined.
    std::vector<std::string> testedMacros;
  };

  static Module load(const std::filesystem::path& path, const Options& options = {});
  /// `path` names the text in diagnostics, and quoted includes are looked for beside it.
  static Module compile(std::string text, const std::string& path, const Options& options = {});

  const std::string& text() const;
  /// The kernels, and the host functions that launch them.
  std::vector<Declaration> entries() const;
  std::vector<SkippedInclude> skippedIncludes() const;
  /// The paths of the headers that have been read for it, and for its entries so far.
  std::vector<std::string> includedFiles() const;
  /// `name` is written as in C++, such as "ns::scale<float, 4>".
  Entry operator[](const std::string& name) const;
  /// A view of a __device__ or __constant__ variable, which keeps its value from one launch to the next.
  Array symbol(const std::string& name) const;

  /// The bytes of variables, by their linker symbols, which the static ones of functions have too.
  using Variables = std::map<std::string, std::string>;
  /// Those that an entry may write, for another copy of the module. Any that hold addresses are left out.
  Variables variablesWrittenBy(const std::string& entry) const;
  void setVariablesWrittenBy(const std::string& entry, const Variables& values) const;

 private:
  struct State;
  explicit Module(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// What this installation works with.
struct Installation {
  std::string version;
  std::string clangVersion;
  std::string builtinHeaders;  ///< The folder of Clang's own headers; empty if it is missing.
  std::string hostHeaders;     ///< That of the C++ standard library; empty if it is missing.
  std::string target;          ///< The processor and its vector instructions.
  bool hasGpu = false;
  std::string gpu;              ///< The first one with its driver, or why none can be used.
  std::filesystem::path cache;  ///< The folder of the disk cache; empty if it is off.
};
Installation describeInstallation();

}  // namespace unweave
