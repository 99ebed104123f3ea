#include "frontend/parse/Parse.h"

#include <clang/AST/DeclCXX.h>
#include <clang/Frontend/CompilerInstance.h>

#include "frontend/parse/Includes.h"
#include "frontend/parse/Reader.h"
#include "frontend/recovery/ErrorLogger.h"
#include "frontend/recovery/ErrorReach.h"

namespace unweave::frontend {
namespace {

std::vector<const LoggedError*> addressesOf(const std::deque<LoggedError>& errors, size_t first) {
  auto addresses = llvm::make_pointer_range(llvm::drop_begin(errors, first));
  return {addresses.begin(), addresses.end()};
}

void requireSound(const Ast& ast, const Reach& reach, const ParseLog& log) {
  if (!reach.errors.empty()) refuseFor(reach.errors, ast.skippedIncludes);
  if (reach.damage.isInvalid() || log.errors.empty()) return;
  // The likeliest cause is the last error before it.
  const LoggedError* cause = &log.errors.front();
  for (const LoggedError& error : log.errors)
    if (error.location.isValid() &&
        ast.compiler().getSourceManager().isBeforeInTranslationUnit(error.location, reach.damage))
      cause = &error;
  ir::Diagnostic lead{ast.locationOf(reach.damage), "the entry needs this code, which was lost to an earlier error"};
  refuseFor({cause}, ast.skippedIncludes, lead.render() + "\n");
}

}  // namespace

struct Ast::State {
  explicit State(Ast& ast) : reader(ast) {}

  Reader reader;
  std::optional<Damage> damage;  ///< If there are errors or missing headers.
  size_t errorsSeen = 0;
  bool isSpoilt = false;
};

Ast::Ast(Source text) : source(std::move(text)) { parse(); }

void Ast::parse() {
  declarations.clear();
  dynamicClasses.clear();
  skippedIncludes.clear();
  state_ = std::make_unique<State>(*this);
  if (!state_->reader.hasGivenUp()) return assessErrors();
  source.isTolerated = true;
  parse();
}

void Ast::append(const std::string& text) {
  state_->reader.read(text);
  if (state_->reader.hasGivenUp()) {
    source.isTolerated = true;
    parse();
    return append(text);
  }
  state_->isSpoilt = true;
  assessErrors();
  state_->isSpoilt = false;
}

void Ast::recover() {
  if (state_->isSpoilt) parse();
}

void Ast::assessErrors() {
  requireIncludes(skippedIncludes);
  const ParseLog& log = state_->reader.log();
  if (log.errors.empty() && log.gaps.empty()) return;
  if (compiler().getDiagnostics().hasFatalErrorOccurred()) refuseFor({&log.errors.back()}, {});
  const Damage& damage = state_->damage.emplace(context(), log);
  if (!damage.unconfinedErrors().empty()) refuseFor(damage.unconfinedErrors(), skippedIncludes);
  // Clang generates no code once it has seen an error.
  compiler().getDiagnostics().Reset(/*soft=*/true);
  state_->errorsSeen = log.errors.size();
}

Ast::~Ast() = default;

clang::CompilerInstance& Ast::compiler() const { return state_->reader.compiler(); }

clang::ASTContext& Ast::context() const { return compiler().getASTContext(); }

ir::Location Ast::locationOf(clang::SourceLocation location) const {
  clang::PresumedLoc place = compiler().getSourceManager().getPresumedLoc(location);
  if (place.isInvalid()) return {};
  return {ir::internFileName(place.getFilename()), place.getLine(), place.getColumn()};
}

std::vector<std::string> Ast::libraryDirs() const {
  std::vector<std::string> dirs;
  for (const auto& entry : compiler().getHeaderSearchOpts().UserEntries)
    if (entry.Group != clang::frontend::Angled) dirs.push_back(entry.Path + "/");
  return dirs;
}

Declarations Ast::neededBy(const clang::Decl& root) const {
  Declarations needed{declarations, dynamicClasses};
  if (!state_->damage) return needed;
  Reach reach = state_->damage->reachOf(root);
  requireSound(*this, reach, state_->reader.log());
  auto isUnreached = [&](const clang::Decl* declaration) {
    return !reach.declarations.contains(declaration->getCanonicalDecl());
  };
  // Clang calls some functions of our headers of its own accord.
  auto isOurs = [&](const clang::Decl* declaration) {
    return llvm::isa<clang::FunctionDecl>(declaration) && !declaration->isInvalidDecl() &&
           !declaration->getAsFunction()->isTemplateInstantiation() &&
           compiler().getSourceManager().isInSystemHeader(declaration->getLocation());
  };
  std::erase_if(needed.declarations,
                [&](const clang::Decl* declaration) { return isUnreached(declaration) && !isOurs(declaration); });
  std::erase_if(needed.dynamicClasses, isUnreached);
  return needed;
}

void Ast::throwIfLost(std::string_view name) const {
  if (state_->damage) requireSound(*this, state_->damage->reachOfLost(name), state_->reader.log());
}

void Ast::throwErrors() const {
  size_t seen = std::exchange(state_->errorsSeen, state_->reader.log().errors.size());
  if (seen == state_->errorsSeen) return;
  compiler().getDiagnostics().Reset(/*soft=*/true);
  refuseFor(addressesOf(state_->reader.log().errors, seen), {});
}

}  // namespace unweave::frontend
