#pragma once

namespace clang {
class FunctionDecl;
}

namespace unweave::frontend {

/// Whether a function or a template has a launch in it, or in a function of the source that it names.
bool launchesKernels(const clang::FunctionDecl& function);

}  // namespace unweave::frontend
