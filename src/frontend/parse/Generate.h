#pragma once

#include "frontend/normalize/LlvmProgram.h"
#include "frontend/parse/Declarations.h"

namespace unweave::frontend {

/// Edits what is new in a tree, before any code is generated from it. Functions become inline, so that Clang generates
/// only those that are reached, and each early `return` of a void function calls `__uw_exit`.
void prepareForGeneration(Ast& ast);

/// Each has a name of its own.
std::vector<SourceType> parametersOf(const Ast& ast, const clang::FunctionDecl& function);

/// Clang's unoptimised code for a function or a variable, and for what that reaches.
Program generate(const Ast& ast, const clang::FunctionDecl& function);
Program generate(const Ast& ast, const clang::VarDecl& variable);

}  // namespace unweave::frontend
