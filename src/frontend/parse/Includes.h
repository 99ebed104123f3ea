// Where an #include leads: to the user's files, to our own headers, or nowhere.
#pragma once

#include <llvm/ADT/IntrusiveRefCntPtr.h>

#include "frontend/Frontend.h"

namespace clang {
class HeaderSearchOptions;
class Preprocessor;
}  // namespace clang
namespace llvm::vfs {
class FileSystem;
}

namespace unweave::frontend {

struct ParseLog;

constexpr const char* HeaderDir = "/unweave/include";

/// The source's files, and under HeaderDir our headers and the stand-ins for those of PyTorch and NVIDIA's libraries.
llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> fileSystemWithHeaders(const Source& source);

/// The user's folders come before ours, apart from those that hold what ours stand in for.
void addIncludeDirs(clang::HeaderSearchOptions& options, const Source& source);

/// Has the preprocessor go on past a header that it cannot find, and log the gap. Those headers and the stand-ins are
/// listed in `skipped`.
void watchIncludes(clang::Preprocessor& preprocessor, const Source& source, std::vector<SkippedInclude>& skipped,
                   ParseLog& log);

/// Throws a compile error that names each missing header that the source may not do without, if there is any.
void requireIncludes(const std::vector<SkippedInclude>& skipped);

}  // namespace unweave::frontend
