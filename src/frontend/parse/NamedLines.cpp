#include "frontend/parse/NamedLines.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/AST/ExprCXX.h>
#include <clang/AST/StmtCXX.h>
#include <clang/Basic/SourceManager.h>
#include <fmt/ranges.h>

#include <set>

#include "ir/Builder.h"

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;

/// The name that is called, also where a template leaves open which function that is.
std::string calleeName(const clang::CallExpr& call) {
  const clang::Expr* callee = call.getCallee();
  if (const auto* overloads = dyn_cast<clang::OverloadExpr>(callee)) return overloads->getName().getAsString();
  if (const auto* member = dyn_cast<clang::CXXDependentScopeMemberExpr>(callee))
    return member->getMember().getAsString();
  const clang::FunctionDecl* function = call.getDirectCallee();
  return function ? function->getNameAsString() : "";
}

bool isBarrier(const clang::Stmt& statement) {
  const auto* call = dyn_cast<clang::CallExpr>(&statement);
  return call && llvm::is_contained({"__uw_barrier", "sync", "synchronize"}, calleeName(*call));
}

/// A tree is surveyed again for each entry, which may have brought new instances of templates.
bool isOurHint(const clang::Stmt& statement) {
  const auto* hinted = dyn_cast<clang::AttributedStmt>(&statement);
  return hinted && hinted->getAttrs().front()->getLocation().isInvalid();
}

class Survey {
 public:
  explicit Survey(const Ast& ast) : ast_(ast) {}

  void visit(clang::Decl& declaration) {
    if (ast_.context().getSourceManager().isInSystemHeader(declaration.getLocation())) return;
    if (auto* pattern = dyn_cast<clang::TemplateDecl>(&declaration); pattern && pattern->getTemplatedDecl())
      visit(*pattern->getTemplatedDecl());
    if (auto* scope = dyn_cast<clang::DeclContext>(&declaration))
      for (clang::Decl* member : scope->decls()) visit(*member);
    if (clang::Stmt* body = declaration.getBody(); body && seen_.insert(body).second) visitChildren(*body);
  }

  std::set<unsigned> loops, barriers;

 private:
  void visitChildren(clang::Stmt& parent) {
    for (clang::Stmt*& child : parent.children()) {
      if (!child) continue;
      visitChildren(*child);
      if (isBarrier(*child)) add(llvm::cast<clang::Expr>(child)->getExprLoc(), barriers);
      if (!llvm::isa<clang::ForStmt, clang::WhileStmt, clang::DoStmt, clang::CXXForRangeStmt>(child)) continue;
      if (llvm::is_contained(ast_.source.evaluatedLoops, add(child->getBeginLoc(), loops)) && !isOurHint(parent))
        child = neverUnrolled(child);
    }
  }

  /// Returns the line, or 0 if it is in another file.
  unsigned add(clang::SourceLocation where, std::set<unsigned>& lines) const {
    ir::Location location = ast_.locationOf(where);
    return location.file == ast_.source.path ? *lines.insert(location.line).first : 0;
  }

  clang::Stmt* neverUnrolled(clang::Stmt* loop) const {
    using clang::LoopHintAttr;
    const clang::Attr* hint =
        LoopHintAttr::CreateImplicit(ast_.context(), LoopHintAttr::Unroll, LoopHintAttr::Disable, nullptr);
    return clang::AttributedStmt::Create(ast_.context(), loop->getBeginLoc(), hint, loop);
  }

  const Ast& ast_;
  llvm::DenseSet<const clang::Stmt*> seen_;
};

void requireAll(const Source& source, const std::vector<unsigned>& named, const std::set<unsigned>& found,
                std::string_view what, std::string_view wish) {
  for (unsigned line : named) {
    if (found.contains(line)) continue;
    throw ir::Error(
        ir::ErrorKind::Argument,
        {{},
         fmt::format("no {} starts on line {} of {}, so none there can be {}", what, line, source.path, wish),
         found.empty() ? "the file has none" : fmt::format("the lines that have one are: {}", fmt::join(found, ", "))});
  }
}

}  // namespace

void findNamedLines(Ast& ast) {
  const Source& source = ast.source;
  if (source.isForHost || (source.evaluatedLoops.empty() && source.gridBarriers.empty())) return;
  Survey survey(ast);
  for (clang::Decl* declaration : ast.context().getTranslationUnitDecl()->noload_decls()) survey.visit(*declaration);
  for (clang::Decl* instance : ast.declarations) survey.visit(*instance);
  requireAll(source, source.evaluatedLoops, survey.loops, "loop", "evaluated");
  requireAll(source, source.gridBarriers, survey.barriers, "__syncthreads()", "made grid-wide");
}

void applyNamedLines(const Source& source, ir::Function& function) {
  auto isOn = [&](const ir::Op& op, const std::vector<unsigned>& lines) {
    return op.location.file == source.path && llvm::is_contained(lines, op.location.line);
  };
  for (ir::Op* loop : ir::collect(function.body(), ir::Opcode::Loop))
    if (isOn(*loop, source.evaluatedLoops)) loop->attributes.flags |= ir::flag::Evaluated;
  for (ir::Op* op : ir::collect(function.body(), [&](const ir::Op& op) { return isOn(op, source.gridBarriers); })) {
    if (op->is(ir::Opcode::WarpBarrier))
      ir::refuse(op->location, "the sync of a warp or a tile cannot be made grid-wide", "write __syncthreads() here");
    if (!op->is(ir::Opcode::Barrier)) continue;
    ir::Builder(*op).create(ir::Opcode::GridBarrier, {});
    op->erase();
  }
}

}  // namespace unweave::frontend
