#include "frontend/recovery/Sections.h"

#include <clang/AST/ASTContext.h>
#include <clang/AST/DeclFriend.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/Basic/SourceManager.h>

namespace unweave::frontend {
namespace {

using namespace clang::tok;
using llvm::dyn_cast;
using llvm::is_contained;
using llvm::isa;

const clang::Decl* withoutTemplate(const clang::Decl* declaration) {
  const auto* pattern = dyn_cast<clang::TemplateDecl>(declaration);
  return pattern && pattern->getTemplatedDecl() ? pattern->getTemplatedDecl() : declaration;
}

/// The declarations in namespaces and classes that the source spells out.
void collectWritten(const clang::DeclContext& scope, std::vector<const clang::Decl*>& written) {
  for (const clang::Decl* declaration : scope.decls()) {
    if (const auto* granted = dyn_cast<clang::FriendDecl>(declaration); granted && granted->getFriendDecl())
      declaration = granted->getFriendDecl();
    if (declaration->isImplicit() || isa<clang::AccessSpecDecl>(declaration)) continue;
    if (isa<clang::NamespaceDecl, clang::LinkageSpecDecl>(declaration)) {
      collectWritten(*llvm::cast<clang::DeclContext>(declaration), written);
      continue;
    }
    const auto* record = dyn_cast<clang::CXXRecordDecl>(withoutTemplate(declaration));
    if (record && clang::isTemplateInstantiation(record->getTemplateSpecializationKind())) continue;
    written.push_back(declaration);
    if (record && record->isThisDeclarationADefinition()) collectWritten(*record, written);
  }
}

clang::SourceLocation bodyStartOf(const clang::Decl& declaration) {
  if (const auto* tag = dyn_cast<clang::TagDecl>(&declaration)) return tag->getBraceRange().getBegin();
  if (const auto* constructor = dyn_cast<clang::CXXConstructorDecl>(&declaration))
    for (const clang::CXXCtorInitializer* initializer : constructor->inits())
      if (initializer->getSourceOrder() == 0) return initializer->getSourceLocation();
  const auto* function = dyn_cast<clang::FunctionDecl>(&declaration);
  bool hasBody =
      function && function->doesThisDeclarationHaveABody() && !function->isDefaulted() && function->getBody();
  return hasBody ? function->getBody()->getBeginLoc() : clang::SourceLocation();
}

llvm::StringRef operatorSpelling(TokenKind kind) {
  const char* spelling = kind == l_paren ? "()" : kind == l_square ? "[]" : getPunctuatorSpelling(kind);
  return spelling ? spelling : ImplicitName;
}

/// The tokens that are in no brackets. Of a pair of brackets just the first is left, or nothing if they are angles.
std::vector<LoggedToken> outermostTokens(const Section& section, const std::vector<LoggedToken>& tokens) {
  std::vector<LoggedToken> outermost;
  int brackets = 0, angles = 0;
  for (unsigned index : section.tokens) {
    TokenKind kind = tokens[index].kind;
    bool isOperatorName = index > 0 && tokens[index - 1].kind == kw_operator;
    int angle = brackets != 0 || isOperatorName ? 0 : (kind == less) - (kind == greater) - 2 * (kind == greatergreater);
    angles = std::max(angles + angle, 0);
    if (brackets == 0 && angles == 0 && angle == 0) outermost.push_back(tokens[index]);
    brackets += is_contained({l_paren, l_square, l_brace}, kind);
    brackets -= brackets > 0 && is_contained({r_paren, r_square, r_brace}, kind);
  }
  return outermost;
}

std::vector<llvm::StringRef> apparentNamesOf(const Section& section, const std::vector<LoggedToken>& all) {
  std::vector<LoggedToken> tokens = outermostTokens(section, all);
  auto has = [&](TokenKind kind) {
    return llvm::any_of(tokens, [&](const auto& token) { return token.kind == kind; });
  };
  auto instantiates = [&](unsigned i) {
    return all[i].kind == kw_template && i + 1 < all.size() && all[i + 1].kind != less;
  };
  if (has(kw_namespace) || llvm::any_of(llvm::ArrayRef(section.tokens).take_front(2), instantiates)) return {};

  std::vector<llvm::StringRef> names;
  bool mayBeQualified = has(kw_template) || has(kw_using), isInInitializer = false;
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    TokenKind kind = tokens[i].kind, next = tokens[i + 1].kind;
    if (kind == colon && !(i > 0 && is_contained({kw_public, kw_protected, kw_private}, tokens[i - 1].kind))) break;
    if (kind == equal || kind == comma) isInInitializer = kind == equal;
    if (isInInitializer || (i > 0 && tokens[i - 1].kind == coloncolon && !mayBeQualified)) continue;
    if (kind == kw_operator) names.push_back(operatorSpelling(next));
    if (kind == identifier && is_contained({l_paren, l_square, l_brace, equal, semi, comma, colon}, next))
      names.push_back(tokens[i].identifier->getName());
  }
  return names;
}

}  // namespace

/// Cuts after each `;` and each function's body, and goes into namespaces and classes.
class Sections::Cutter {
 public:
  Cutter(Sections& result, const std::vector<const clang::Decl*>& written) : result_(result), tokens_(result.tokens_) {
    for (const clang::Decl* declaration : written)
      if (const auto* tag = dyn_cast<clang::TagDecl>(withoutTemplate(declaration));
          tag && tag->isThisDeclarationADefinition())
        tags_[tag->getBraceRange().getBegin()] = tag;
  }

  /// False if the braces do not pair.
  bool cutAll() {
    cutScope(nullptr);
    return position_ == tokens_.size() && isBalanced_;
  }

 private:
  TokenKind peek() const { return position_ < tokens_.size() ? tokens_[position_].kind : eof; }

  void take(Section& section) {
    if (peek() == eof) {
      isBalanced_ = false;
      return;
    }
    result_.sectionOfToken_[position_] = &section;
    section.tokens.push_back(position_++);
  }

  void cutScope(Section* parent) {
    while (peek() != eof && peek() != r_brace)
      cutDeclaration(result_.sections_.emplace_back(Section{.parent = parent}));
  }

  void cutDeclaration(Section& section) {
    while (peek() != eof && peek() != r_brace) {
      if (peek() == l_brace) {
        if (takeBraces(section)) return;
        continue;
      }
      bool isLast = peek() == semi;
      take(section);
      if (isLast) return;
    }
  }

  /// Whether they end the declaration.
  bool takeBraces(Section& section) {
    const clang::TagDecl* tag = tags_.lookup(tokens_[position_].location);
    bool isNamespace = opensNamespace(section);
    take(section);
    if (isNamespace || (tag && !tag->isEnum())) cutScope(isNamespace ? section.parent : &section);
    for (int depth = 0; peek() != eof && (depth > 0 || peek() != r_brace); take(section))
      depth += (peek() == l_brace) - (peek() == r_brace);
    take(section);
    // After a function's body comes what can start a declaration.
    bool goesOn = getPunctuatorSpelling(peek()) && !is_contained({coloncolon, tilde, l_square}, peek());
    return isNamespace || !(tag || goesOn || peek() == kw_catch);
  }

  bool opensNamespace(const Section& section) const {
    return !section.tokens.empty() &&
           (tokens_[section.tokens.back()].kind == string_literal ||
            llvm::any_of(section.tokens, [&](unsigned index) { return tokens_[index].kind == kw_namespace; }));
  }

  Sections& result_;
  const std::vector<LoggedToken>& tokens_;
  llvm::DenseMap<clang::SourceLocation, const clang::TagDecl*> tags_;
  unsigned position_ = 0;
  bool isBalanced_ = true;
};

Sections::Sections(const clang::ASTContext& context, const ParseLog& log)
    : context_(context), tokens_(log.tokens), sectionOfToken_(log.tokens.size()) {
  indices_.reserve(tokens_.size());
  for (auto [index, token] : llvm::enumerate(tokens_)) indices_[token.location] = index;
  std::vector<const clang::Decl*> written;
  collectWritten(*context.getTranslationUnitDecl(), written);
  if (!Cutter(*this, written).cutAll()) {
    for (const LoggedGap& gap : log.gaps) unconfined_.push_back(&gap.error);
    for (const LoggedError& error : log.errors) unconfined_.push_back(&error);
    return;
  }
  for (const clang::Decl* declaration : written) place(*declaration);
  for (const LoggedError& error : log.errors) place(error);
  for (const LoggedGap& gap : log.gaps) place(gap);
  for (Section& section : sections_)
    if (section.declarations.empty() || !section.headErrors.empty())
      section.apparentNames = apparentNamesOf(section, tokens_);
}

/// Of the token there, or else of the last one before.
unsigned Sections::indexOf(clang::SourceLocation location) const {
  if (auto exact = indices_.find(location); exact != indices_.end()) return exact->second;
  const clang::SourceManager& sources = context_.getSourceManager();
  auto after = llvm::partition_point(tokens_, [&](const LoggedToken& token) {
    return !sources.isBeforeInTranslationUnit(sources.getExpansionLoc(location),
                                              sources.getExpansionLoc(token.location));
  });
  return std::max<ptrdiff_t>(after - tokens_.begin() - 1, 0);
}

Section* Sections::find(clang::SourceLocation location) const {
  return location.isValid() ? sectionOfToken_[indexOf(location)] : nullptr;
}

void Sections::place(const clang::Decl& declaration) {
  Section* section = find(declaration.getLocation());
  if (!section) return;
  section->declarations.push_back(&declaration);
  clang::SourceLocation body = bodyStartOf(*withoutTemplate(&declaration));
  if (body.isValid()) section->bodyStart = std::min(section->bodyStart, indexOf(body));
}

void Sections::place(const LoggedError& error) {
  if (error.location.isInvalid() && !error.instances.empty()) return;
  Section* section = find(error.location);
  unsigned index = section ? indexOf(error.location) : 0;
  bool isInBody = section && index >= section->bodyStart;
  bool isInFunction = isInBody && section->declarations.back()->getAsFunction() && index < section->tokens.back();
  if (!section || (error.isOfPreprocessor && !isInFunction)) return unconfined_.push_back(&error);
  (isInBody ? section->bodyErrors : section->headErrors).push_back(&error);

  if (section->declarations.empty()) return;
  unsigned name = indexOf(section->declarations.front()->getLocation());
  const clang::IdentifierInfo* word = tokens_[index].identifier;
  section->hasErrorUpToName |= index <= name;
  section->hasUnknownMacro |= index <= name && word && word->getName() == word->getName().upper();
}

void Sections::place(const LoggedGap& gap) {
  Section* section = gap.nextToken < tokens_.size() ? sectionOfToken_[gap.nextToken] : nullptr;
  // Between two members it is in their class.
  if (section && section->tokens.front() == gap.nextToken) section = section->parent;
  if (section) (gap.nextToken > section->bodyStart ? section->bodyErrors : section->headErrors).push_back(&gap.error);
}

llvm::StringRef nameOf(const clang::NamedDecl& declaration) {
  if (declaration.getIdentifier()) return declaration.getName();
  clang::OverloadedOperatorKind kind = declaration.getDeclName().getCXXOverloadedOperator();
  return kind == clang::OO_None ? llvm::StringRef(ImplicitName) : clang::getOperatorSpelling(kind);
}

}  // namespace unweave::frontend
