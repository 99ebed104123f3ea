// A source that has errors, cut into its declarations as they were written. The cuts are made in the tokens, because
// Clang's tree lacks whatever its parser skipped.
#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <deque>

#include "frontend/recovery/ParseLog.h"

namespace clang {
class ASTContext;
class NamedDecl;
}  // namespace clang

namespace unweave::frontend {

/// One declaration in a namespace or a class. The fields of a class are part of its own section.
struct Section {
  Section* parent = nullptr;      ///< Of the class that it is in.
  std::vector<unsigned> tokens;   ///< Indices in the log, without those of the sections inside it.
  unsigned bodyStart = UINT_MAX;  ///< The tokens before this one are its head.
  llvm::SmallVector<const clang::Decl*, 1> declarations;
  std::vector<const LoggedError*> headErrors, bodyErrors;
  bool hasErrorUpToName = false;  ///< At the name that it declares, or before.
  bool hasUnknownMacro = false;   ///< Such an error is at what looks like a macro, which could have declared anything.
  /// What its tokens look as if they declare. Only if Clang has dropped it, or found an error in its head.
  std::vector<llvm::StringRef> apparentNames;

  bool isLost() const { return declarations.empty() && !apparentNames.empty(); }
};

class Sections {
 public:
  Sections(const clang::ASTContext& context, const ParseLog& log);

  const std::deque<Section>& all() const { return sections_; }
  /// Null for what the compiler declares itself.
  const Section* at(clang::SourceLocation location) const { return find(location); }
  /// The errors whose effects could be anywhere: those of directives outside functions, and all if braces do not pair.
  const std::vector<const LoggedError*>& unconfinedErrors() const { return unconfined_; }

 private:
  class Cutter;
  unsigned indexOf(clang::SourceLocation location) const;
  Section* find(clang::SourceLocation location) const;
  void place(const clang::Decl& declaration);
  void place(const LoggedError& error);
  void place(const LoggedGap& gap);

  const clang::ASTContext& context_;
  const std::vector<LoggedToken>& tokens_;
  llvm::DenseMap<clang::SourceLocation, unsigned> indices_;
  std::deque<Section> sections_;
  std::vector<Section*> sectionOfToken_;
  std::vector<const LoggedError*> unconfined_;
};

/// What constructors and conversions are called, since no use of them spells a name.
constexpr const char* ImplicitName = "";

/// Its identifier, or the spelling of its operator, or ImplicitName.
llvm::StringRef nameOf(const clang::NamedDecl& declaration);

}  // namespace unweave::frontend
