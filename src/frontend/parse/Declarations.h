// What a source declares, and finding it by name.
#pragma once

#include "frontend/parse/Parse.h"

namespace clang {
class FunctionDecl;
class ValueDecl;
class VarDecl;
}  // namespace clang

namespace unweave::frontend {

std::vector<Declaration> listKernels(const Ast& ast);

bool isKernel(const clang::FunctionDecl& function);

/// The type and the name of a parameter or a variable.
SourceType describe(const Ast& ast, const clang::ValueDecl& declaration);

/// The name of an entry as the user wrote it, known to be nothing more than a name.
struct EntryName {
  /// Throws an argument error if `text` is not a qualified name or a template-id.
  explicit EntryName(std::string_view text);

  std::string qualified;
  std::string templateArguments;  ///< With their brackets, or empty.
};

/// The kernel or the host function that a name without template arguments means.
clang::FunctionDecl& findKernel(const Ast& ast, const EntryName& name);

/// Appends a line that instantiates one of the source's templates, and gives that instance.
clang::FunctionDecl& instantiate(Ast& ast, const EntryName& name);

clang::VarDecl& findVariable(const Ast& ast, const std::string& name);

}  // namespace unweave::frontend
