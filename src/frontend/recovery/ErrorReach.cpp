// After an error Clang carries on with a different program, and does not complain again. Following the tree from an
// entry therefore finds only some of what the entry depends on. Three things are followed:
//
//   References   What the tree refers to: functions, variables, types, typedefs, and the patterns of instances.
//   Lost tokens  A statement, an initializer or an attribute that uses something invalid may vanish from the tree. So
//   an
//                identifier that no node accounts for reaches every declaration of that name.
//   Rivals       An invalid overload or specialisation loses to a valid one. So a name reaches the heads of all the
//                overloads and specialisations that it has, and whatever the parser skipped that looks as if it
//                declared the name.
//
// Scopes are ignored, except that a member counts only once its class is reached. That can refuse too much, but never
// too little.
#include "frontend/recovery/ErrorReach.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/AST/DynamicRecursiveASTVisitor.h>
#include <clang/AST/ExprCXX.h>
#include <clang/Basic/SourceManager.h>

#include <algorithm>

namespace unweave::frontend {
namespace {

using clang::Decl;
using llvm::dyn_cast;
using llvm::isa;

bool isHostFunction(const Decl& declaration) {
  const clang::FunctionDecl* function = declaration.getAsFunction();
  return function && !function->hasAttr<clang::CUDADeviceAttr>() && !function->hasAttr<clang::CUDAGlobalAttr>();
}

bool isLocal(const Decl& declaration) {
  return declaration.getParentFunctionOrMethod() || declaration.isTemplateParameter() ||
         isa<clang::ParmVarDecl>(declaration);
}

/// Whether a use of its name chooses between it and others.
bool competes(const Decl& declaration) {
  if (const clang::FunctionDecl* function = declaration.getAsFunction())
    return !isa<clang::CXXMethodDecl>(function) || !function->isOutOfLine() ||
           function->getTemplateSpecializationKind();
  return isa<clang::TemplateDecl, clang::ClassTemplateSpecializationDecl, clang::VarTemplateSpecializationDecl,
             clang::BaseUsingDecl>(declaration);
}

const Decl* patternOf(const Decl& declaration) {
  if (const auto* function = dyn_cast<clang::FunctionDecl>(&declaration))
    return function->getTemplateInstantiationPattern();
  if (const auto* record = dyn_cast<clang::CXXRecordDecl>(&declaration))
    return record->getTemplateInstantiationPattern();
  const auto* variable = dyn_cast<clang::VarDecl>(&declaration);
  return variable ? variable->getTemplateInstantiationPattern() : nullptr;
}

/// What an expression uses without having it as a child.
llvm::SmallVector<const Decl*, 2> referencesOf(const clang::Expr& expression) {
  using namespace clang;
  if (const auto* use = dyn_cast<DeclRefExpr>(&expression)) return {use->getDecl(), use->getFoundDecl()};
  if (const auto* use = dyn_cast<MemberExpr>(&expression)) return {use->getMemberDecl(), use->getFoundDecl().getDecl()};
  if (const auto* use = dyn_cast<CXXConstructExpr>(&expression)) return {use->getConstructor()};
  if (const auto* use = dyn_cast<CXXInheritedCtorInitExpr>(&expression)) return {use->getConstructor()};
  if (const auto* use = dyn_cast<CXXNewExpr>(&expression)) return {use->getOperatorNew(), use->getOperatorDelete()};
  if (const auto* use = dyn_cast<CXXDeleteExpr>(&expression)) return {use->getOperatorDelete()};
  return {};
}

clang::SourceLocation nameLocationOf(const clang::Expr& expression) {
  if (const auto* use = dyn_cast<clang::DeclRefExpr>(&expression)) return use->getLocation();
  if (const auto* use = dyn_cast<clang::OverloadExpr>(&expression)) return use->getNameLoc();
  if (const auto* use = dyn_cast<clang::DependentScopeDeclRefExpr>(&expression)) return use->getLocation();
  if (const auto* use = dyn_cast<clang::CXXDependentScopeMemberExpr>(&expression)) return use->getMemberLoc();
  return expression.getExprLoc();
}

/// The spelling of a built-in operator that an overload could have taken the place of.
std::optional<llvm::StringRef> overloadableOperator(const clang::Expr& expression) {
  auto isOverloadable = [](const clang::Stmt* operand) {
    clang::QualType type = llvm::cast<clang::Expr>(operand)->IgnoreUnlessSpelledInSource()->getType();
    return !type.isNull() && (type->isRecordType() || type->isEnumeralType());
  };
  const auto* binary = dyn_cast<clang::BinaryOperator>(&expression);
  const auto* unary = dyn_cast<clang::UnaryOperator>(&expression);
  bool isSubscript = isa<clang::ArraySubscriptExpr>(expression);
  if (!(binary || unary || isSubscript) || llvm::none_of(expression.children(), isOverloadable)) return std::nullopt;
  return binary ? binary->getOpcodeStr() : unary ? clang::UnaryOperator::getOpcodeStr(unary->getOpcode()) : "[]";
}

}  // namespace

class Damage::Walker : public clang::ConstDynamicRecursiveASTVisitor {
 public:
  Walker(const Damage& damage, bool isOnHost)
      : damage_(damage), sources_(damage.context_.getSourceManager()), isOnHost_(isOnHost) {
    ShouldVisitTemplateInstantiations = ShouldVisitImplicitCode = true;
  }

  void reach(const Decl* declaration) {
    if (!declaration || isa<clang::NamespaceDecl>(declaration)) return;
    if (result_.declarations.insert(declaration->getCanonicalDecl()).second) declarations_.push_back(declaration);
  }

  void reachRivals(llvm::StringRef name) {
    auto found = damage_.names_.find(name);
    if (found == damage_.names_.end() || !contested_.insert(name).second) return;
    for (const Section* rival : found->second.rivals)
      if (isOnHost_ || !isSurelyOnHost(*rival)) reachOnceInScope(*rival, Depth::Head);
  }

  Reach finish() {
    while (!declarations_.empty() || !sections_.empty()) {
      if (!declarations_.empty()) {
        follow(*declarations_.pop_back_val());
      } else {
        auto [section, depth] = sections_.pop_back_val();
        follow(*section, depth);
      }
    }
    result_.errors.assign(errors_.begin(), errors_.end());
    std::ranges::sort(result_.errors, {}, &LoggedError::number);
    return std::move(result_);
  }

  /// The members of a class and the instances of a template count only if they are used.
  bool TraverseDecl(const Decl* declaration) override {
    bool isPart = declaration && (isLocal(*declaration) || isa<clang::EnumConstantDecl>(declaration) ||
                                  declaration->getDescribedTemplate() == current_);
    return !isPart || DynamicRecursiveASTVisitorBase::TraverseDecl(declaration);
  }
  bool TraverseStmt(const clang::Stmt* statement) override {
    const clang::FunctionDecl* function = depth_ == Depth::Head ? current_->getAsFunction() : nullptr;
    return (function && statement == function->getBody()) || DynamicRecursiveASTVisitorBase::TraverseStmt(statement);
  }
  bool TraverseConstructorInitializer(const clang::CXXCtorInitializer* initializer) override {
    accounted_.insert(initializer->getMemberLocation());
    return depth_ == Depth::Head || DynamicRecursiveASTVisitorBase::TraverseConstructorInitializer(initializer);
  }
  bool TraverseTemplateName(clang::TemplateName name) override {
    const clang::TemplateDecl* named = name.getAsTemplateDecl();
    if (named && !isLocal(*named)) reachRivals(nameOf(*named));
    return DynamicRecursiveASTVisitorBase::TraverseTemplateName(name);
  }

  bool VisitDecl(const Decl* declaration) override {
    accounted_.insert(declaration->getLocation());
    // An invalid class is still chosen, and then reached, unless it is a partial specialisation.
    bool isMereRival = depth_ == Depth::Head && isa<clang::TagDecl, clang::ClassTemplateDecl>(declaration) &&
                       !isa<clang::ClassTemplatePartialSpecializationDecl>(declaration);
    if (declaration->isInvalidDecl() && !isMereRival) noteDamage(declaration->getLocation());
    if (auto found = damage_.instanceErrors_.find(declaration); found != damage_.instanceErrors_.end())
      errors_.insert(found->second.begin(), found->second.end());
    if (const auto* value = dyn_cast<clang::ValueDecl>(declaration)) reach(value->getType());
    return true;
  }
  bool VisitExpr(const clang::Expr* expression) override {
    accounted_.insert(nameLocationOf(*expression));
    if (expression->containsErrors()) noteDamage(expression->getExprLoc());
    for (const Decl* used : referencesOf(*expression)) reach(used);
    if (std::optional<llvm::StringRef> spelling = overloadableOperator(*expression)) reachRivals(*spelling);
    reach(expression->getType());
    return true;
  }
  bool VisitOverloadExpr(const clang::OverloadExpr* unresolved) override {
    const clang::IdentifierInfo* name = unresolved->getName().getAsIdentifierInfo();
    if (name) reachRivals(name->getName());
    // This finds the cause, if it is an instance that failed earlier.
    if (name && result_.damage.isValid())
      for (const Decl* instance : damage_.names_.lookup(name->getName()).failedInstances) reach(instance);
    return true;
  }
  bool VisitTypeLoc(clang::TypeLoc type) override {
    auto instance = type.getAs<clang::TemplateSpecializationTypeLoc>();
    accounted_.insert(instance ? instance.getTemplateNameLoc() : type.getEndLoc());
    return true;
  }
  bool VisitConceptReference(const clang::ConceptReference* use) override {
    reach(use->getNamedConcept());
    return true;
  }
  bool VisitType(const clang::Type* type) override {
    if (const auto* alias = dyn_cast<clang::TypedefType>(type)) reach(alias->getDecl());
    if (const auto* used = dyn_cast<clang::UsingType>(type)) reach(used->getDecl()->getTargetDecl());
    reach(type->getAsTagDecl());
    reach(type->getLocallyUnqualifiedSingleStepDesugaredType());
    return true;
  }

 private:
  enum class Depth : uint8_t { Head, Whole };

  void noteDamage(clang::SourceLocation location) {
    if (result_.damage.isInvalid()) result_.damage = location.isValid() ? location : current_->getLocation();
    // The cause may lie in the body of a rival.
    if (const Section* section = damage_.sections_.at(location)) reach(*section, Depth::Whole);
  }

  /// An error before a function's name could be a macro that stands for __device__.
  bool isSurelyOnHost(const Section& section) const {
    return section.declarations.size() == 1 && isHostFunction(*section.declarations[0]) && !section.hasErrorUpToName;
  }

  void reach(clang::QualType type) {
    if (!type.isNull() && types_.insert(type.getTypePtr()).second) TraverseType(type);
  }

  void reach(const Section& section, Depth depth) {
    if ((depth == Depth::Head ? heads_ : wholes_).insert(&section).second) sections_.emplace_back(&section, depth);
  }

  void reachOnceInScope(const Section& section, Depth depth) {
    if (!section.parent || wholes_.contains(section.parent)) return reach(section, depth);
    waiting_[section.parent].emplace_back(&section, depth);
  }

  void reachNamesakes(llvm::StringRef name) {
    auto found = damage_.names_.find(name);
    if (found == damage_.names_.end()) return;
    for (const Decl* instance : found->second.failedInstances) reach(instance);
    for (const Section* section : found->second.all) {
      if (!isOnHost_ && isSurelyOnHost(*section)) continue;
      reachOnceInScope(*section, Depth::Whole);
      for (const Decl* declaration : section->declarations)
        if (const auto* pattern = dyn_cast<clang::ClassTemplateDecl>(declaration))
          for (const Decl* instance : pattern->specializations())
            if (instance->isInvalidDecl()) reach(instance);
    }
  }

  void traverse(const Decl& declaration, Depth depth) {
    current_ = &declaration;
    depth_ = depth;
    DynamicRecursiveASTVisitorBase::TraverseDecl(&declaration);
  }

  void follow(const Decl& declaration) {
    if (isLocal(declaration) && !isa<clang::FunctionDecl, clang::TagDecl>(declaration)) return;
    for (const Decl* version : declaration.redecls()) {
      traverse(*version, Depth::Whole);
      if (const Section* section = damage_.sections_.at(version->getLocation())) reach(*section, Depth::Whole);
    }
    reach(patternOf(declaration));
    reach(dyn_cast<clang::TagDecl>(declaration.getDeclContext()));
    if (const auto* named = dyn_cast<clang::NamedDecl>(&declaration); named && !isa<clang::FieldDecl>(named))
      reachRivals(nameOf(*named));
    if (const auto* record = dyn_cast<clang::CXXRecordDecl>(&declaration); record && record->hasDefinition())
      followMembers(*record->getDefinition());
  }

  /// Those that are used without being named.
  void followMembers(const clang::CXXRecordDecl& record) {
    for (const clang::CXXBaseSpecifier& base : record.bases()) reach(base.getType());
    for (const clang::FieldDecl* field : record.fields()) reach(field);
    for (const clang::CXXMethodDecl* method : record.methods())
      if ((method->isVirtual() || isa<clang::CXXDestructorDecl>(method)) && (isOnHost_ || !isHostFunction(*method)))
        reach(method);
  }

  void follow(const Section& section, Depth depth) {
    errors_.insert(section.headErrors.begin(), section.headErrors.end());
    if (section.isLost() && result_.damage.isInvalid())
      result_.damage = damage_.log_.tokens[section.tokens[0]].location;
    for (const Decl* declaration : section.declarations) traverse(*declaration, depth);
    for (unsigned index : section.tokens) {
      if (depth == Depth::Head && index >= section.bodyStart) break;
      const LoggedToken& token = damage_.log_.tokens[index];
      if (token.identifier && !accounted_.contains(token.location) &&
          !sources_.isInSystemHeader(sources_.getSpellingLoc(token.location)))
        reachNamesakes(token.identifier->getName());
    }
    if (depth == Depth::Head) return;
    errors_.insert(section.bodyErrors.begin(), section.bodyErrors.end());
    for (const Section* field : damage_.fields_.lookup(&section)) reach(*field, Depth::Whole);
    for (auto [member, wanted] : waiting_.lookup(&section)) reach(*member, wanted);
  }

  const Damage& damage_;
  const clang::SourceManager& sources_;
  bool isOnHost_;
  Reach result_;
  llvm::DenseSet<const LoggedError*> errors_;

  llvm::SmallVector<const Decl*> declarations_;  ///< Yet to be followed.
  llvm::SmallVector<std::pair<const Section*, Depth>> sections_;
  llvm::DenseMap<const Section*, std::vector<std::pair<const Section*, Depth>>> waiting_;  ///< By their class.
  llvm::DenseSet<const Section*> heads_, wholes_;
  llvm::DenseSet<const clang::Type*> types_;
  llvm::DenseSet<llvm::StringRef> contested_;
  llvm::DenseSet<clang::SourceLocation> accounted_;

  const Decl* current_ = nullptr;
  Depth depth_ = Depth::Whole;
};

Damage::Damage(const clang::ASTContext& context, const ParseLog& log)
    : context_(context), log_(log), sections_(context, log) {
  for (const Section& section : sections_.all()) index(section);
  for (const LoggedError& error : log.errors) {
    for (const Decl* instance : error.instances) {
      instanceErrors_[instance].push_back(&error);
      if (const auto* named = dyn_cast<clang::NamedDecl>(instance))
        names_[nameOf(*named)].failedInstances.push_back(instance);
    }
  }
}

void Damage::index(const Section& section) {
  if (section.parent && (section.declarations.empty() || section.hasUnknownMacro ||
                         llvm::any_of(section.declarations, llvm::IsaPred<clang::FieldDecl>)))
    return fields_[section.parent].push_back(&section);
  for (llvm::StringRef name : section.apparentNames) {
    names_[name].all.push_back(&section);
    names_[name].rivals.push_back(&section);
  }
  for (const Decl* declaration : section.declarations) {
    const auto* named = dyn_cast<clang::NamedDecl>(declaration);
    if (!named || isa<clang::UsingDirectiveDecl>(named)) continue;
    Namesakes& namesakes = names_[nameOf(*named)];
    namesakes.all.push_back(&section);
    bool isSuspect = !section.headErrors.empty() || !context_.getSourceManager().isInSystemHeader(named->getLocation());
    if (isSuspect && competes(*named) && (section.parent || named->getIdentifier() || nameOf(*named) != ImplicitName))
      namesakes.rivals.push_back(&section);
    if (const auto* enumeration = dyn_cast<clang::EnumDecl>(named))
      for (const clang::EnumConstantDecl* constant : enumeration->enumerators())
        names_[constant->getName()].all.push_back(&section);
  }
}

Reach Damage::reachOf(const Decl& root) const {
  Walker walker(*this, isHostFunction(root));
  walker.reach(&root);
  walker.reachRivals(ImplicitName);
  return walker.finish();
}

Reach Damage::reachOfLost(llvm::StringRef name) const {
  Walker walker(*this, true);
  walker.reachRivals(name);
  return walker.finish();
}

}  // namespace unweave::frontend
