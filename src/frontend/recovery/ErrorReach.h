// Which of a source's errors matter to an entry.
#pragma once

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringMap.h>

#include "frontend/recovery/Sections.h"

namespace unweave::frontend {

/// What one declaration depends on, itself included.
struct Reach {
  llvm::DenseSet<const clang::Decl*> declarations;  ///< The canonical ones.
  std::vector<const LoggedError*> errors;           ///< In the order of the log.
  /// Code among it that Clang has dropped or marked as invalid, if there is any. It may have no error of its own.
  clang::SourceLocation damage;
};

/// The errors of a source, and the names through which they can affect other code.
class Damage {
 public:
  Damage(const clang::ASTContext& context, const ParseLog& log);

  const std::vector<const LoggedError*>& unconfinedErrors() const { return sections_.unconfinedErrors(); }
  Reach reachOf(const clang::Decl& root) const;
  /// That of the declarations of this name that Clang has dropped or misread.
  Reach reachOfLost(llvm::StringRef name) const;

 private:
  class Walker;
  struct Namesakes {
    std::vector<const Section*> all;
    /// Those that a use of the name may have passed over: overloads, specialisations, and whatever is damaged.
    std::vector<const Section*> rivals;
    std::vector<const clang::Decl*> failedInstances;
  };

  void index(const Section& section);

  const clang::ASTContext& context_;
  const ParseLog& log_;
  Sections sections_;
  llvm::StringMap<Namesakes> names_;
  llvm::DenseMap<const clang::Decl*, std::vector<const LoggedError*>> instanceErrors_;
  /// The fields of each class, and what may have been one.
  llvm::DenseMap<const Section*, std::vector<const Section*>> fields_;
};

}  // namespace unweave::frontend
