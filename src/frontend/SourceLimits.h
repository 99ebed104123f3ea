// Past these, a source is refused rather than left to exhaust time, memory or the stack. docs/cuda-support.md lists
// them.
#pragma once

#include <cstddef>

namespace unweave::frontend::limit {

constexpr size_t SourceBytes = 4 << 20;
constexpr size_t Tokens = 16'000'000;        ///< With all includes and macros expanded.
constexpr size_t ExpressionTokens = 20'000;  ///< Clang recurses once for each operator of a chain.
constexpr size_t ParserStackBytes = 4 << 20;
constexpr size_t StackBytes = 256 << 20;  ///< Of the thread that compiles. Only the pages that it touches cost memory.
constexpr size_t InlinedInstructions = 1'000'000;  ///< Of LLVM. Most of them vanish when it simplifies.
constexpr size_t Operations = 200'000;             ///< Of an entry, in our IR.
constexpr size_t Nesting = 1000;                   ///< Of branches and loops, after inlining.
constexpr size_t ScalarsInType = 1 << 20;

// These are CUDA's own.
constexpr size_t ParameterBytes = 32'764;
constexpr size_t LocalBytes = 512 << 10;
constexpr size_t SharedBytes = 163 << 10;

constexpr size_t GlobalBytes = 1 << 30;

}  // namespace unweave::frontend::limit
