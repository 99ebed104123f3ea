#include "frontend/parse/Generate.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/AST/ExprCXX.h>
#include <clang/AST/GlobalDecl.h>
#include <clang/Basic/SourceManager.h>
#include <clang/CodeGen/ModuleBuilder.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>

#include "frontend/parse/NamedLines.h"

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;

class ReturnMarker {
 public:
  explicit ReturnMarker(clang::ASTContext& context)
      : context_(context),
        exit_(context.getTranslationUnitDecl()
                  ->lookup(&context.Idents.get("__uw_exit"))
                  .find_first<clang::FunctionDecl>()) {}

  void mark(clang::Decl& declaration) {
    if (context_.getSourceManager().isInSystemHeader(declaration.getLocation()) || declaration.isTemplated()) return;
    if (auto* record = dyn_cast<clang::CXXRecordDecl>(&declaration))
      for (clang::Decl* member : record->decls()) mark(*member);
    // A call would keep a constexpr function from being evaluated.
    auto* function = dyn_cast<clang::FunctionDecl>(&declaration);
    if (!function || !function->getReturnType()->isVoidType() || function->isConstexpr()) return;
    auto* body = llvm::dyn_cast_or_null<clang::CompoundStmt>(function->getBody());
    if (!body || !exit_) return;
    for (clang::Stmt* statement : body->body())
      if (statement != body->body_back() || !llvm::isa<clang::ReturnStmt>(statement)) mark(statement);
  }

 private:
  void mark(clang::Stmt* statement) {
    if (!statement || llvm::isa<clang::Expr>(statement)) return;
    if (auto* leave = dyn_cast<clang::ReturnStmt>(statement); leave && !isMarked(*leave))
      return leave->setRetValue(withExit(*leave));
    for (clang::Stmt* child : statement->children()) mark(child);
  }

  /// Nothing that the source returns stands where its `return` does.
  static bool isMarked(const clang::ReturnStmt& leave) {
    const clang::Expr* value = leave.getRetValue();
    return llvm::isa_and_nonnull<clang::CallExpr, clang::BinaryOperator>(value) &&
           value->getExprLoc() == leave.getReturnLoc();
  }

  clang::Expr* withExit(clang::ReturnStmt& leave) const {
    using namespace clang;
    SourceLocation where = leave.getReturnLoc();
    Expr* callee = DeclRefExpr::Create(context_, {}, {}, exit_, false, where, exit_->getType(), VK_LValue);
    callee = ImplicitCastExpr::Create(context_, context_.getPointerType(exit_->getType()), CK_FunctionToPointerDecay,
                                      callee, nullptr, VK_PRValue, {});
    Expr* call = CallExpr::Create(context_, callee, {}, context_.VoidTy, VK_PRValue, where, {});
    if (!leave.getRetValue()) return call;
    return BinaryOperator::Create(context_, leave.getRetValue(), call, BO_Comma, context_.VoidTy, VK_PRValue,
                                  OK_Ordinary, where, {});
  }

  clang::ASTContext& context_;
  clang::FunctionDecl* exit_;
};

/// The source's name for the variable in a stack slot; empty for a temporary.
llvm::StringRef variableName(const llvm::AllocaInst& slot, const clang::IdentifierTable& identifiers) {
  auto [name, suffix] = slot.getName().split('.');
  if ((!suffix.empty() && suffix != "addr") || name.starts_with("__") || name == "this") return "";
  // Clang tells variables of one name apart by appending numbers.
  while (!name.empty() && llvm::isDigit(name.back()) && identifiers.find(name) == identifiers.end())
    name = name.drop_back();
  return name == "retval" || identifiers.find(name) == identifiers.end() ? "" : name;
}

/// Names each slot, and what is stored there, after its variable.
void keepVariableNames(llvm::Function& function, const clang::IdentifierTable& identifiers) {
  for (llvm::Instruction& instruction : function.getEntryBlock()) {
    auto* slot = dyn_cast<llvm::AllocaInst>(&instruction);
    std::string name = slot ? variableName(*slot, identifiers).str() : "";
    if (name.empty()) continue;
    setSourceName(*slot, name);
    for (llvm::User* user : slot->users())
      if (auto* store = dyn_cast<llvm::StoreInst>(user)) setSourceName(*store->getValueOperand(), name);
  }
}

bool isOtherKernel(const clang::Decl& declaration, const clang::Decl& root) {
  return declaration.hasAttr<clang::CUDAGlobalAttr>() && &declaration != &root;
}

Program generateFrom(const Ast& ast, clang::GlobalDecl root) {
  Declarations needed = ast.neededBy(*root.getDecl());
  Program program;
  program.location = ast.locationOf(root.getDecl()->getLocation());
  program.libraryDirs = ast.libraryDirs();

  std::unique_ptr<clang::CodeGenerator> generator = clang::CreateLLVMCodeGen(ast.compiler(), "", *program.context);
  generator->Initialize(ast.context());
  for (clang::Decl* declaration : needed.declarations)
    if (!isOtherKernel(*declaration, *root.getDecl())) generator->HandleTopLevelDecl(clang::DeclGroupRef(declaration));
  for (clang::CXXRecordDecl* record : needed.dynamicClasses) generator->HandleVTable(record);
  generator->GetAddrOfGlobal(root, /*isForDefinition=*/false);
  std::string symbol = generator->GetMangledName(root).str();
  generator->HandleTranslationUnit(ast.context());
  ast.throwErrors();

  program.module = generator->ReleaseModule();
  program.root = program.module->getNamedValue(symbol);
  for (llvm::GlobalValue& global : program.module->global_values())
    if (const clang::Decl* declaration = generator->GetDeclForMangledName(global.getName()))
      program.declarations[&global] = declaration;
  for (llvm::GlobalVariable& global : program.module->globals()) {
    const auto* variable = llvm::dyn_cast_or_null<clang::VarDecl>(generator->GetDeclForMangledName(global.getName()));
    if (!variable) continue;
    program.variableTypes[&global] = describe(ast, *variable);
    // The host may set even a static __constant__ variable, so its initial value must not be folded.
    if (!variable->getType().isConstant(ast.context())) global.setExternallyInitialized(true);
  }
  for (llvm::Function& function : *program.module)
    if (!function.isDeclaration()) keepVariableNames(function, ast.context().Idents);
  return program;
}

}  // namespace

void prepareForGeneration(Ast& ast) {
  findNamedLines(ast);
  ReturnMarker marker(ast.context());
  for (clang::Decl* declaration : ast.declarations) {
    marker.mark(*declaration);
    if (auto* function = dyn_cast<clang::FunctionDecl>(declaration)) function->setImplicitlyInline();
  }
}

std::vector<SourceType> parametersOf(const Ast& ast, const clang::FunctionDecl& function) {
  std::vector<SourceType> parameters;
  for (const clang::ParmVarDecl* parameter : function.parameters()) {
    SourceType type = describe(ast, *parameter);
    // A pack's parameters share a name, and some have none.
    auto isNamesake = [&](const clang::ParmVarDecl* other) { return other->getName() == type.name; };
    if (type.name.empty() || llvm::count_if(function.parameters(), isNamesake) > 1)
      type.name = (type.name.empty() ? "arg" : type.name) + std::to_string(parameters.size());
    parameters.push_back(std::move(type));
  }
  return parameters;
}

Program generate(const Ast& ast, const clang::FunctionDecl& function) {
  Program program = generateFrom(
      ast, isKernel(function) ? clang::GlobalDecl(&function, clang::KernelReferenceKind::Kernel) : &function);
  program.parameters = parametersOf(ast, function);
  if (const auto* bounds = function.getAttr<clang::CUDALaunchBoundsAttr>()) {
    auto valueOf = [&](const clang::Expr* argument) -> unsigned {
      auto known =
          argument && !argument->containsErrors() ? argument->getIntegerConstantExpr(ast.context()) : std::nullopt;
      return known ? known->getLimitedValue(UINT_MAX) : 0;
    };
    program.limits = {valueOf(bounds->getMaxThreads()), valueOf(bounds->getMinBlocks())};
  }
  return program;
}

Program generate(const Ast& ast, const clang::VarDecl& variable) { return generateFrom(ast, &variable); }

}  // namespace unweave::frontend
