#include "frontend/host/Launchers.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/ExprCXX.h>
#include <clang/Basic/SourceManager.h>

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;

class Search {
 public:
  bool finds(const clang::Decl* declaration) {
    const clang::FunctionDecl* function = declaration ? declaration->getAsFunction() : nullptr;
    if (!function || !seen_.insert(function).second) return false;
    if (!function->getASTContext().getSourceManager().isInSystemHeader(function->getLocation()))
      return finds(function->getBody());
    return function->getIdentifier() && function->getName().starts_with("cudaLaunch");
  }

 private:
  bool finds(const clang::Stmt* statement) {
    if (!statement) return false;
    if (llvm::isa<clang::CUDAKernelCallExpr>(statement)) return true;
    auto findsIn = [&](const auto* part) { return finds(part); };
    if (const auto* name = dyn_cast<clang::DeclRefExpr>(statement)) return finds(name->getDecl());
    if (const auto* names = dyn_cast<clang::OverloadExpr>(statement)) return llvm::any_of(names->decls(), findsIn);
    const auto* member = dyn_cast<clang::MemberExpr>(statement);
    const auto* construction = dyn_cast<clang::CXXConstructExpr>(statement);
    return (member && finds(member->getMemberDecl())) || (construction && finds(construction->getConstructor())) ||
           llvm::any_of(statement->children(), findsIn);
  }

  llvm::DenseSet<const clang::Decl*> seen_;
};

}  // namespace

bool launchesKernels(const clang::FunctionDecl& function) { return Search().finds(&function); }

}  // namespace unweave::frontend
