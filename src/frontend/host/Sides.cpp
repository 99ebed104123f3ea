#include "frontend/host/Sides.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/AST/DeclCXX.h>
#include <clang/AST/Expr.h>
#include <clang/AST/Mangle.h>
#include <clang/Basic/TargetInfo.h>
#include <fmt/core.h>
#include <llvm/IR/Function.h>
#include <llvm/IR/GlobalVariable.h>

#include "frontend/parse/Generate.h"

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;

constexpr const char* DisagreementRemedy =
    "__CUDA_ARCH__ must not decide which kernels are instantiated, the types that they take, or the lambdas of the "
    "function that launches them";

/// A real processor's convention packs the floats of a small struct into integers and vectors. For a processor that it
/// does not know, Clang passes every struct in memory, and lays it out as before.
void usePlainCallingConvention(const Ast& ast) {
  const_cast<llvm::Triple&>(ast.context().getTargetInfo().getTriple()).setArch(llvm::Triple::UnknownArch);
}

bool isCudaError(clang::QualType type) {
  const clang::TagDecl* tag = type->getAsTagDecl();
  return tag && tag->getName() == "cudaError";
}

/// A number that is computed, such as a count of iterations, is a result.
bool isStatus(const clang::Expr& value, const clang::ASTContext& context) {
  const clang::Expr* bare = value.IgnoreParenCasts();
  if (const auto* choice = dyn_cast<clang::ConditionalOperator>(bare))
    return isStatus(*choice->getTrueExpr(), context) && isStatus(*choice->getFalseExpr(), context);
  return isCudaError(bare->getType()) || bare->isEvaluatable(context);
}

bool returnsOnlyStatuses(const clang::Stmt* statement, const clang::ASTContext& context) {
  if (!statement || llvm::isa<clang::Expr>(statement)) return true;
  if (const auto* leave = dyn_cast<clang::ReturnStmt>(statement))
    return !leave->getRetValue() || isStatus(*leave->getRetValue(), context);
  return llvm::all_of(statement->children(), [&](const auto* child) { return returnsOnlyStatuses(child, context); });
}

HostCode::Status statusOf(const Ast& ast, const clang::FunctionDecl& function, const std::string& name) {
  using enum HostCode::Status;
  clang::QualType type = function.getReturnType();
  if (type->isVoidType()) return None;
  if (isCudaError(type)) return ZeroOnSuccess;
  if (type->isIntegralOrEnumerationType() && returnsOnlyStatuses(function.getBody(), ast.context()))
    return type->isBooleanType() ? TrueOnSuccess : ZeroOnSuccess;
  ir::refuse(ast.locationOf(function.getLocation()),
             fmt::format("'{}' returns a value of type '{}', and an entry may return only a status", name,
                         type.getAsString(ast.context().getPrintingPolicy())),
             "call it from a function that stores the value through a pointer parameter, and make that the entry");
}

void refuseUnlessPlain(const Ast& ast, const clang::ParmVarDecl& parameter) {
  const clang::CXXRecordDecl* record = parameter.getType()->getAsCXXRecordDecl();
  if (!record || record->canPassInRegisters()) return;
  ir::refuse(ast.locationOf(parameter.getLocation()),
             fmt::format("the parameter '{}' has a copy constructor or a destructor", parameter.getNameAsString()),
             "pass pointers, numbers and plain structs");
}

void classify(const Ast& ast, llvm::GlobalValue& global, const clang::Decl& declaration, HostCode& code) {
  if (declaration.hasAttr<clang::CUDAGlobalAttr>())
    code.kernels[llvm::cast<llvm::Function>(&global)] = parametersOf(ast, llvm::cast<clang::FunctionDecl>(declaration));
  auto* storage = dyn_cast<llvm::GlobalVariable>(&global);
  const auto* variable = dyn_cast<clang::VarDecl>(&declaration);
  if (!storage || !variable) return;
  if (variable->hasAttr<clang::CUDADeviceAttr>() || variable->hasAttr<clang::CUDAConstantAttr>()) {
    code.deviceVariables.insert(storage);
    // The host's copy has no value.
    storage->setConstant(false);
  }
  const clang::Expr* initial = variable->isStaticLocal() ? nullptr : variable->getAnyInitializer();
  if (initial && !initial->isConstantInitializer(ast.context(), variable->getType()->isReferenceType()) &&
      !variable->hasConstantInitialization()) {
    code.computedVariables.insert(storage);
    storage->setExternallyInitialized(true);
  }
}

std::string spellingOf(const clang::NamedDecl& declaration, bool locatesLambdas) {
  clang::PrintingPolicy policy = declaration.getASTContext().getPrintingPolicy();
  policy.SuppressUnwrittenScope = true;
  policy.AnonymousTagLocations = locatesLambdas;
  std::string text;
  llvm::raw_string_ostream out(text);
  declaration.getNameForDiagnostic(out, policy, /*Qualified=*/true);
  return text;
}

/// A symbol tells lambdas apart by their numbers, which code under __CUDA_ARCH__ can shift. So this also says where
/// they are, and what they capture.
std::string identityOf(const clang::NamedDecl& declaration) {
  std::string text = spellingOf(declaration, true);
  llvm::raw_string_ostream out(text);
  std::unique_ptr<clang::MangleContext> mangler(declaration.getASTContext().createMangleContext());
  const auto* function = dyn_cast<clang::FunctionDecl>(&declaration);
  if (!mangler->shouldMangleDeclName(&declaration)) return text;
  bool isKernel = function && function->isReferenceableKernel();
  mangler->mangleName(
      isKernel ? clang::GlobalDecl(function, clang::KernelReferenceKind::Kernel) : clang::GlobalDecl(&declaration),
      out);
  for (const clang::ParmVarDecl* parameter :
       function ? function->parameters() : llvm::ArrayRef<clang::ParmVarDecl*>()) {
    const clang::CXXRecordDecl* lambda = parameter->getType()->getAsCXXRecordDecl();
    if (!lambda || !lambda->isLambda()) continue;
    for (const clang::LambdaCapture& capture : lambda->captures())
      out << " " << (capture.capturesVariable() ? capture.getCapturedVar()->getName() : "this");
  }
  return text;
}

template <class Kind>
const Kind& definitionIn(const Ast& device, const clang::Decl& declaration, ir::Location use) {
  const auto& onHost = llvm::cast<Kind>(declaration);
  std::string name = spellingOf(onHost, false), identity = identityOf(onHost);
  std::set<const Kind*> found;
  for (clang::Decl* other : device.declarations) {
    auto* namesake = dyn_cast<Kind>(other);
    if (!namesake || namesake->getDefinition() != namesake || namesake->isTemplated() || !namesake->getIdentifier())
      continue;
    if (namesake->getName() == onHost.getName() && identityOf(*namesake) == identity) found.insert(namesake);
  }
  if (found.size() == 1) return **found.begin();
  if (!onHost.getDefinition()) {
    ir::refuse(use, fmt::format("'{}' is declared but not defined in this source", name),
               "define it here, or include the file that does");
  }
  ir::refuse(use, fmt::format("the host and the device disagree about '{}'", name), DisagreementRemedy);
}

bool haveSameLeaves(const SourceType& a, const SourceType& b) {
  return std::ranges::equal(leavesOf(a), leavesOf(b),
                            [](const Leaf& x, const Leaf& y) { return x.offset == y.offset && x.type == y.type; });
}

}  // namespace

HostCode generateHost(const Ast& host, const clang::FunctionDecl& function, const std::string& name) {
  usePlainCallingConvention(host);
  HostCode code{generate(host, function), name, statusOf(host, function, name)};
  code.program.symbolPrefix = "host.";
  for (const clang::ParmVarDecl* parameter : function.parameters()) refuseUnlessPlain(host, *parameter);
  for (auto [global, declaration] : code.program.declarations) classify(host, *global, *declaration, code);
  return code;
}

const Entry& DeviceSide::kernel(const clang::Decl& onHost, const std::vector<SourceType>& parameters,
                                ir::Location use) {
  if (auto known = kernels_.find(&onHost); known != kernels_.end()) return known->second;
  const auto& function = definitionIn<clang::FunctionDecl>(device_, onHost, use);
  Entry entry = lowerKernel_(function, spellingOf(function, false));
  if (!std::ranges::equal(parameters, entry.parameters, haveSameLeaves)) {
    ir::refuse(use, fmt::format("the host and the device disagree about the parameters of '{}'", entry.function->name),
               DisagreementRemedy);
  }
  return kernels_.emplace(&onHost, std::move(entry)).first->second;
}

Program DeviceSide::variable(const clang::Decl& onHost, ir::Location use) const {
  return generate(device_, definitionIn<clang::VarDecl>(device_, onHost, use));
}

}  // namespace unweave::frontend
