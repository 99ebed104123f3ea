#pragma once

#include <memory>
#include <string>
#include <vector>

#include "frontend/Frontend.h"

namespace clang {
class ASTContext;
class CompilerInstance;
class CXXRecordDecl;
class Decl;
class SourceLocation;
}  // namespace clang

namespace unweave::frontend {

struct Declarations {
  /// What the parser handed over for code generation, template instances included. Namespaces are opened up.
  std::vector<clang::Decl*> declarations;
  /// The classes whose vtables this source must define.
  std::vector<clang::CXXRecordDecl*> dynamicClasses;
};

/// Clang's syntax tree of one source, as the device sees it.
class Ast : public Declarations {
 public:
  /// Throws a compile error only for what spoils the whole source, such as an #error, a limit or a missing header.
  explicit Ast(Source text);
  ~Ast();

  /// Adds declarations at the end of the source, without parsing it again if that can be helped.
  void append(const std::string& text);
  /// Undoes what was appended, if it had errors. Either of these may replace the whole tree.
  void recover();

  clang::CompilerInstance& compiler() const;
  clang::ASTContext& context() const;
  ir::Location locationOf(clang::SourceLocation location) const;
  /// The folders of our own headers and the system's.
  std::vector<std::string> libraryDirs() const;

  /// Throws a compile error, in Clang's words, if `root` depends on code that has errors. Otherwise gives as many of
  /// `declarations` and `dynamicClasses` as its code needs. The others may be unfit to generate.
  Declarations neededBy(const clang::Decl& root) const;
  /// Throws likewise if errors have cost the tree a declaration of this unqualified name.
  void throwIfLost(std::string_view name) const;
  /// Throws the errors that Clang has reported since the last call, if any.
  void throwErrors() const;

  Source source;
  std::vector<SkippedInclude> skippedIncludes;

 private:
  void parse();
  void assessErrors();

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace unweave::frontend
