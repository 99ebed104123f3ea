#include "frontend/parse/Declarations.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/AST/Expr.h>
#include <clang/AST/RecordLayout.h>
#include <clang/Basic/SourceManager.h>
#include <clang/Lex/Lexer.h>
#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>

#include "frontend/SourceLimits.h"
#include "frontend/host/Launchers.h"

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;
using Kind = SourceType::Kind;

[[noreturn]] void rejectName(std::string cause, std::string remedy) {
  throw ir::Error(ir::ErrorKind::Argument, {.message = std::move(cause), .help = std::move(remedy)});
}

clang::PrintingPolicy policyOf(const clang::ASTContext& context) {
  clang::PrintingPolicy policy = context.getPrintingPolicy();
  policy.SuppressUnwrittenScope = true;
  return policy;
}

std::string qualifiedName(const clang::NamedDecl& declaration) {
  std::string name;
  llvm::raw_string_ostream out(name);
  declaration.printQualifiedName(out, policyOf(declaration.getASTContext()));
  return name;
}

bool isInLibrary(const clang::Decl& declaration) {
  return declaration.getASTContext().getSourceManager().isInSystemHeader(declaration.getLocation());
}

/// The functions and function templates that the user defines, without the templates' instances.
std::vector<clang::FunctionDecl*> userFunctions(const Ast& ast) {
  std::vector<clang::FunctionDecl*> functions;
  for (clang::Decl* declaration : ast.declarations) {
    clang::FunctionDecl* function = declaration->getAsFunction();
    if (function && function->doesThisDeclarationHaveABody() && !function->getPrimaryTemplate() &&
        !isInLibrary(*function))
      functions.push_back(function);
  }
  return functions;
}

bool isKernel(const clang::FunctionDecl* function) { return function->hasAttr<clang::CUDAGlobalAttr>(); }

bool isHostFunction(const clang::FunctionDecl* function) {
  const auto* device = function->getAttr<clang::CUDADeviceAttr>();
  const auto* method = dyn_cast<clang::CXXMethodDecl>(function);
  return !isKernel(function) && (!device || device->isImplicit()) && (!method || method->isStatic());
}

/// Clang writes "float *x".
std::string spell(clang::QualType type, const clang::ASTContext& context, llvm::StringRef name = "") {
  std::string text;
  llvm::raw_string_ostream out(text);
  type.removeLocalRestrict();
  type.print(out, policyOf(context), name);
  size_t stars = text.find(" *");
  if (stars == std::string::npos) return text;
  text.erase(stars, 1);
  size_t rest = text.find_first_not_of('*', stars);
  return rest == std::string::npos ? text : text.insert(rest, " ");
}

std::string signatureOf(const clang::FunctionDecl& function) {
  std::string text;
  llvm::raw_string_ostream out(text);
  if (const clang::FunctionTemplateDecl* pattern = function.getDescribedFunctionTemplate())
    pattern->getTemplateParameters()->print(out, function.getASTContext());
  out << qualifiedName(function) << "(";
  llvm::interleaveComma(function.parameters(), out, [&](const clang::ParmVarDecl* parameter) {
    const clang::ASTContext& context = function.getASTContext();
    const clang::SourceManager& sources = context.getSourceManager();
    // Clang takes a type that it does not know for an int.
    if (parameter->isInvalidDecl())
      out << clang::Lexer::getSourceText(sources.getExpansionRange(parameter->getSourceRange()), sources,
                                         context.getLangOpts());
    else
      out << spell(parameter->getType(), context, parameter->getName());
  });
  return text + ")";
}

std::string listOf(std::vector<std::string> names, std::string_view things) {
  names.erase(std::unique(names.begin(), names.end()), names.end());
  if (names.empty()) return fmt::format("the source defines no {}", things);
  return fmt::format("its {} are: {}", things, llvm::join(names, ", "));
}

/// The kernels and kernel templates of this name, or else the host functions; at least one.
std::vector<clang::FunctionDecl*> kernelsNamed(const Ast& ast, const std::string& name) {
  std::vector<clang::FunctionDecl*> kernels, hostFunctions;
  const clang::FunctionDecl* other = nullptr;
  for (clang::FunctionDecl* function : userFunctions(ast)) {
    if (qualifiedName(*function) != name) continue;
    if (isKernel(function)) kernels.push_back(function);
    if (isHostFunction(function)) hostFunctions.push_back(function);
    other = function;
  }
  if (kernels.empty()) kernels = std::move(hostFunctions);
  if (!kernels.empty()) return kernels;
  ast.throwIfLost(name.substr(name.rfind(':') + 1));

  std::vector<std::string> names;
  for (const Declaration& kernel : listKernels(ast)) names.push_back(kernel.name + (kernel.isTemplate ? "<...>" : ""));
  if (!other)
    rejectName(fmt::format("the source has no kernel or host function named '{}'", name), listOf(names, "entries"));
  ir::refuse(ast.locationOf(other->getLocation()),
             fmt::format("'{}' is a {} function, and only a kernel or a host function can be an entry", name,
                         other->hasAttr<clang::CUDADeviceAttr>() ? "__device__" : "member"),
             listOf(names, "entries"));
}

/// A class such as __half, which holds just the compiler's own type of 16 bits, stands for that type.
clang::QualType unwrapHalf(clang::QualType type) {
  const clang::CXXRecordDecl* record = type->getAsCXXRecordDecl();
  if (!record || !llvm::hasSingleElement(record->fields()) || record->getNumBases() != 0) return type;
  clang::QualType held = record->field_begin()->getType();
  bool fills = record->getASTContext().getTypeSize(type) == 16;
  return fills && held->isRealFloatingType() ? held : type;
}

/// An anonymous union whose members have one type, such as glm's `union { T x, r, s; }`, is just its first member.
const clang::FieldDecl* firstOfSynonyms(const clang::FieldDecl* field) {
  const clang::RecordDecl* record = field->isAnonymousStructOrUnion() ? field->getType()->getAsRecordDecl() : nullptr;
  if (!record || !record->isUnion() || record->field_empty()) return field;
  const clang::FieldDecl& first = **record->field_begin();
  auto isSynonym = [&](const clang::FieldDecl* other) {
    return !other->isBitField() && other->getType().getCanonicalType() == first.getType().getCanonicalType();
  };
  return llvm::all_of(record->fields(), isSynonym) ? &first : field;
}

class TypeDescriber {
 public:
  TypeDescriber(const clang::ASTContext& context, ir::Location location) : context_(context), location_(location) {}

  /// `depth` counts the pointers that lead here.
  SourceType describe(clang::QualType type, unsigned depth) {
    if (++described_ > limit::ScalarsInType) ir::refuse(location_, "this type has too many fields", "use arrays");
    SourceType result{.spelling = spell(type.getCanonicalType(), context_), .isConst = type.isConstant(context_)};
    if (depth > 1 || type->isIncompleteType() || type->isFunctionType()) return result;
    result.size = context_.getTypeSizeInChars(type).getQuantity();
    result.align = context_.getTypeAlignInChars(type).getQuantity();

    if (type->isBooleanType()) {
      result.kind = Kind::Bool;
    } else if (type->isIntegralOrEnumerationType() && result.size <= 8) {
      result.kind = type->isSignedIntegerOrEnumerationType() ? Kind::Signed : Kind::Unsigned;
    } else if (clang::QualType number = unwrapHalf(type); number->isRealFloatingType() && result.size <= 8) {
      result.kind = Kind::Float;
      result.isBrainFloat = number->isBFloat16Type();
    } else if (type->isPointerOrReferenceType()) {
      result.kind = Kind::Pointer;
      result.size = result.align = 8;
      result.members = {describe(type->getPointeeType(), depth + 1)};
    } else if (const clang::ConstantArrayType* array = context_.getAsConstantArrayType(type)) {
      result.kind = Kind::Array;
      result.count = array->getZExtSize();
      result.members = {describe(array->getElementType(), depth)};
    } else if (const clang::CXXRecordDecl* record = type->getAsCXXRecordDecl()) {
      bool isPlain = addFields(*record, 0, depth, result.members);
      if (isPlain)
        result.kind = Kind::Struct;
      else
        result.members.clear();
    }
    return result;
  }

 private:
  /// False if the record's bytes are not those of separate fields.
  bool addFields(const clang::CXXRecordDecl& record, uint64_t offset, unsigned depth, std::vector<SourceType>& fields) {
    // The union in a std::optional has one member that holds anything.
    auto counts = [&](const clang::FieldDecl* field) {
      const clang::CXXRecordDecl* held = field->getType()->getAsCXXRecordDecl();
      return !record.isUnion() || !held || !held->isEmpty();
    };
    if ((record.isUnion() && llvm::count_if(record.fields(), counts) != 1) || record.getNumVBases() != 0) return false;
    const clang::ASTRecordLayout& layout = context_.getASTRecordLayout(&record);
    auto add = [&](clang::QualType type, std::string name, uint64_t at) {
      fields.push_back(describe(type, depth));
      fields.back().name = std::move(name);
      fields.back().offset = offset + at;
    };
    if (layout.hasOwnVFPtr()) add(context_.VoidPtrTy, "__vptr", 0);
    for (const clang::CXXBaseSpecifier& specifier : record.bases()) {
      const clang::CXXRecordDecl* base = specifier.getType()->getAsCXXRecordDecl();
      if (!addFields(*base, offset + layout.getBaseClassOffset(base).getQuantity(), depth, fields)) return false;
    }
    for (const clang::FieldDecl* field : record.fields()) {
      if (!counts(field)) continue;
      if (field->isBitField()) return false;
      const clang::FieldDecl& named = *firstOfSynonyms(field);
      add(named.getType(), named.getNameAsString(), layout.getFieldOffset(field->getFieldIndex()) / 8);
    }
    return true;
  }

  const clang::ASTContext& context_;
  ir::Location location_;
  size_t described_ = 0;
};

/// Whether the first bracket is closed by the last character, and no sooner.
bool isOneArgumentList(std::string_view text) {
  int angles = 0, parentheses = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    parentheses += (text[i] == '(') - (text[i] == ')');
    if (parentheses == 0) angles += (text[i] == '<') - (text[i] == '>');
    if (parentheses < 0 || (angles == 0) != (i + 1 == text.size())) return false;
  }
  return parentheses == 0;
}

/// Gives the variable that it appends, which holds the instance's address.
const clang::VarDecl& appendAddressOf(Ast& ast, const EntryName& name) {
  // Naming it from its own namespace lets the arguments name their neighbours there.
  size_t scopeEnd = name.qualified.rfind("::");
  std::string scope =
      scopeEnd == std::string::npos ? "" : "using namespace " + name.qualified.substr(0, scopeEnd) + "; ";
  std::string variable = fmt::format("__uw_instance{}", ast.declarations.size());
  ast.append(fmt::format("namespace {0}_scope {{ {1}\nauto* {0} = &::{2}{3};\n}}\n", variable, scope, name.qualified,
                         name.templateArguments));
  ast.throwIfLost(variable);
  for (const clang::Decl* declaration : llvm::reverse(ast.declarations)) {
    const auto* found = dyn_cast<clang::VarDecl>(declaration);
    if (!found || !found->getIdentifier() || found->getName() != variable) continue;
    ast.neededBy(*found);
    return *found;
  }
  ir::internalError("the line that instantiates a template was lost");
}

}  // namespace

std::vector<Declaration> listKernels(const Ast& ast) {
  std::vector<Declaration> kernels;
  for (const clang::FunctionDecl* function : userFunctions(ast)) {
    if (!isKernel(function) && !(isHostFunction(function) && !function->isMain() && launchesKernels(*function)))
      continue;
    kernels.push_back({qualifiedName(*function), signatureOf(*function), ast.locationOf(function->getLocation()),
                       function->isTemplated()});
  }
  return kernels;
}

bool isKernel(const clang::FunctionDecl& function) { return isKernel(&function); }

SourceType describe(const Ast& ast, const clang::ValueDecl& declaration) {
  // A host function often takes by const reference what a kernel would take by value.
  clang::QualType declared = declaration.getType(), target = declared.getNonReferenceType();
  const auto* owner = dyn_cast<clang::FunctionDecl>(declaration.getDeclContext());
  bool isValue = llvm::isa<clang::ParmVarDecl>(declaration) && owner && !isKernel(owner) && target.isConstQualified() &&
                 !target->isArrayType() && target.isTriviallyCopyableType(ast.context());
  TypeDescriber describer(ast.context(), ast.locationOf(declaration.getLocation()));
  SourceType type = describer.describe(isValue ? target : declared, 0);
  type.name = llvm::isa<clang::ParmVarDecl>(declaration) ? declaration.getNameAsString() : qualifiedName(declaration);
  return type;
}

EntryName::EntryName(std::string_view text) {
  static const llvm::Regex Form(
      "^ *(::)?([^][ -/:-@\\^`{-~[:cntrl:]]+(::[^][ -/:-@\\^`{-~[:cntrl:]]+)*) *"
      "(<[][A-Za-z0-9_:<>,.*&() +-]*>)? *$");
  llvm::SmallVector<llvm::StringRef> parts;
  if (!Form.match(text, &parts) || !isOneArgumentList(parts[4])) {
    rejectName(fmt::format("'{}' is not the name of a kernel or a host function", text),
               "write it as in C++, such as 'scale' or 'ns::scale<float, 4>'");
  }
  qualified = parts[2];
  templateArguments = parts[4];
}

clang::FunctionDecl& findKernel(const Ast& ast, const EntryName& name) {
  std::vector<clang::FunctionDecl*> kernels = kernelsNamed(ast, name.qualified);
  std::string someSignature = signatureOf(*kernels.front());
  std::erase_if(kernels, [](const clang::FunctionDecl* kernel) { return kernel->isTemplated(); });
  if (kernels.empty()) {
    rejectName(fmt::format("'{}' is a template: {}", name.qualified, someSignature),
               fmt::format("give its template arguments, as in '{}<...>'", name.qualified));
  }
  if (kernels.size() == 1) return *kernels.front();
  ir::Diagnostic overloads{.message = fmt::format("'{}' is overloaded", name.qualified),
                           .help = "give the kernel that you want a name of its own"};
  for (const clang::FunctionDecl* kernel : kernels)
    overloads.notes.push_back({ast.locationOf(kernel->getLocation()), "it could be " + signatureOf(*kernel)});
  throw ir::Error(ir::ErrorKind::Argument, overloads);
}

clang::FunctionDecl& instantiate(Ast& ast, const EntryName& name) {
  std::vector<clang::FunctionDecl*> templates = kernelsNamed(ast, name.qualified);
  std::erase_if(templates, [](const clang::FunctionDecl* kernel) { return !kernel->isTemplated(); });
  if (templates.empty())
    rejectName(fmt::format("'{}' is not a template", name.qualified), "leave out the template arguments");
  ir::Diagnostic misfit{
      ast.locationOf(templates.front()->getLocation()),
      fmt::format("these template arguments do not fit '{}': {}", name.qualified, name.templateArguments),
      "give one for each parameter of " + signatureOf(*templates.front())};
  const clang::UnaryOperator* address = nullptr;
  try {
    address = llvm::cast<clang::UnaryOperator>(appendAddressOf(ast, name).getInit()->IgnoreImplicit());
  } catch (const ir::Error& error) {
    // Clang would speak of the line that we added.
    if (!llvm::StringRef(error.what()).split('\n').first.contains("<overloaded function type>")) throw;
    throw ir::Error(ir::ErrorKind::Compile, misfit);
  }
  auto* instance = llvm::cast<clang::FunctionDecl>(address->getSubExpr()->getReferencedDeclOfCallee());
  if (!instance->getDefinition() || !(isKernel(instance) || isHostFunction(instance))) {
    ir::refuse(ast.locationOf(instance->getLocation()), "this instance is not a kernel that the source defines",
               "choose other template arguments, or define it here");
  }
  return *instance->getDefinition();
}

clang::VarDecl& findVariable(const Ast& ast, const std::string& name) {
  std::vector<std::string> names;
  for (clang::Decl* declaration : ast.declarations) {
    auto* variable = dyn_cast<clang::VarDecl>(declaration);
    if (!variable || variable->isTemplated() || isInLibrary(*variable) || variable->getDefinition() != variable)
      continue;
    const auto* constant = variable->getAttr<clang::CUDAConstantAttr>();
    bool isOnDevice = variable->hasAttr<clang::CUDADeviceAttr>() || (constant && !constant->isImplicit());
    if (!isOnDevice || variable->hasAttr<clang::CUDASharedAttr>()) continue;
    names.push_back(qualifiedName(*variable));
    if (names.back() == name) return *variable;
  }
  ast.throwIfLost(name.substr(name.rfind(':') + 1));
  rejectName(fmt::format("the source has no __device__ or __constant__ variable named '{}'", name),
             listOf(names, "variables"));
}

}  // namespace unweave::frontend
