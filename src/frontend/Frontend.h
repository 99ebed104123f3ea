// CUDA C++ to IR.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "frontend/parse/Files.h"
#include "ir/IR.h"
#include "ir/SourceType.h"

namespace unweave::frontend {

struct Source {
  std::string path;  ///< Names the text in diagnostics; quoted includes are looked for beside it.
  std::string text;  ///< The bytes as saved.
  std::vector<std::string> includeDirs;
  std::vector<std::pair<std::string, std::string>> defines;
  std::vector<unsigned> evaluatedLoops;   ///< The lines on which loops start that get flag::Evaluated.
  std::vector<unsigned> gridBarriers;     ///< The lines whose block barriers become grid barriers.
  std::vector<std::string> skipIncludes;  ///< The names, or wildcard patterns, of the headers that may be missing.
  bool isForHost = false;                 ///< Whether to read it as the host's compiler does, without __CUDA_ARCH__.
  bool isTolerated = false;               ///< The front end sets this once it has met an error or skipped a header.
  std::shared_ptr<Files> files = std::make_shared<Files>();  ///< Where its headers are read from.
};

using ir::Global;
using ir::SourceType;

/// A host function with its kernels inlined, or a kernel as a host function that launches it once.
///
/// The function's parameters are the operands of that launch if it is a kernel, then the leaves of each source
/// parameter in order, then a pointer to each global. The leaves of a struct or an array are those of its members,
/// depth first, named "p.x" or "p.w[2]". A bool leaf is an i8, and an Opaque value is one i8 for each byte. Every call
/// is inlined, and a pointer to a function is a small constant.
struct Entry {
  std::vector<SourceType> parameters;
  std::vector<Global> globals;
  std::unique_ptr<ir::Function> function;
  ir::LaunchLimits limits;
  bool isKernel = true;
};

/// Of a kernel's arrays of constant size.
int64_t staticSharedBytes(const Entry& kernel);

struct Declaration {
  std::string name;       ///< Qualified.
  std::string signature;  ///< As a person would write it.
  ir::Location location;
  bool isTemplate = false;
};

/// A header that was not read.
struct SkippedInclude {
  std::string name;
  ir::Location location;
  std::string reason;  ///< Such as "was not found".
  /// Whether it was not found, and if so why the source may do without it.
  enum class Absence : uint8_t { None, Harmless, Vouched, Unexcused } absence = Absence::None;
  /// If the user vouched for it: the macros that the source went on to test, and found undefined.
  std::vector<std::string> testedMacros;
};

/// One source file. An error in it matters only to the entries that reach it. All errors are thrown as ir::Error. It
/// may be used from several threads.
class TranslationUnit {
 public:
  explicit TranslationUnit(Source source);
  ~TranslationUnit();

  /// The kernels that the file defines, in order.
  const std::vector<Declaration>& kernels() const;

  const std::vector<SkippedInclude>& skippedIncludes() const;

  /// `name` is written as in C++, such as "ns::scale<float, 4>".
  Entry lower(const std::string& name) const;

  /// A __device__ or __constant__ variable by its qualified name. Refuses one that holds addresses.
  Global variable(const std::string& name) const;

  /// Whether the address of any function has been given its constant. Those depend on what was lowered before.
  bool hasNumberedFunctions() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Where each part of the toolchain is, or that it is missing, for `unweave doctor`.
struct ToolchainReport {
  std::string clangVersion;
  std::string builtinHeaders;  ///< Empty if missing.
  std::string hostHeaders;     ///< Of the C++ standard library; empty if missing.
};
ToolchainReport describeToolchain();

}  // namespace unweave::frontend
