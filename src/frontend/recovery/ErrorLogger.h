#pragma once

#include <memory>

#include "frontend/Frontend.h"
#include "frontend/recovery/ParseLog.h"

namespace clang {
class CompilerInstance;
class DiagnosticConsumer;
}  // namespace clang

namespace unweave::frontend {

/// Appends each error of a compiler to `errors`, with what it should be blamed on.
std::unique_ptr<clang::DiagnosticConsumer> makeErrorLogger(clang::CompilerInstance& compiler,
                                                           std::deque<LoggedError>& errors);

/// Throws a compile error that gives `lead`, the first few errors, and the skipped headers that may be their cause.
[[noreturn]] void refuseFor(const std::vector<const LoggedError*>& errors, const std::vector<SkippedInclude>& skipped,
                            std::string lead = "");

}  // namespace unweave::frontend
