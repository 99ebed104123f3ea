#include "frontend/normalize/TempStorage.h"

#include <clang/AST/Decl.h>
#include <clang/AST/Type.h>
#include <llvm/IR/GlobalVariable.h>

namespace unweave::frontend {
namespace {

bool holdsOverlay(clang::QualType type, bool isInUnion) {
  const clang::RecordDecl* record = type->getBaseElementTypeUnsafe()->getAsRecordDecl();
  if (!record) return false;
  if (record->getName() == "TempStorage" && record->getQualifiedNameAsString().starts_with("cub::")) return isInUnion;
  return llvm::any_of(record->fields(), [&](const clang::FieldDecl* field) {
    return holdsOverlay(field->getType(), isInUnion || record->isUnion());
  });
}

}  // namespace

bool overlaysTempStorage(const Program& program, const llvm::GlobalVariable& variable) {
  auto found = program.declarations.find(&variable);
  return found != program.declarations.end() &&
         holdsOverlay(llvm::cast<clang::VarDecl>(found->second)->getType(), false);
}

}  // namespace unweave::frontend
