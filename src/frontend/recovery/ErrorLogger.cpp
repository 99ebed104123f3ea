#include "frontend/recovery/ErrorLogger.h"

#include <clang/AST/DeclTemplate.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Lex/Preprocessor.h>
#include <clang/Sema/Sema.h>
#include <fmt/core.h>

namespace unweave::frontend {
namespace {

/// An error in an instance says nothing against its pattern, which other arguments may suit. It is blamed on the
/// instances that were being made, out to the nearest function, or else also on the code that asked for them.
void blameInstances(const clang::Sema& sema, LoggedError& error) {
  using Context = clang::Sema::CodeSynthesisContext;
  for (const Context& context : llvm::reverse(sema.CodeSynthesisContexts)) {
    if (context.PointOfInstantiation.isValid()) error.location = context.PointOfInstantiation;
    const clang::Decl* entity = context.Entity;
    if (!entity || entity->isTemplated() || llvm::isa<clang::TemplateDecl>(entity)) continue;
    error.instances.push_back(entity);
    if (context.Kind != Context::TemplateInstantiation || !llvm::isa<clang::FunctionDecl>(entity)) continue;
    error.location = {};
    return;
  }
}

/// A base, so that it is made before the printer that writes to it.
struct Buffer {
  std::string text;
  llvm::raw_string_ostream stream{text};
};

class ErrorLogger : Buffer, public clang::TextDiagnosticPrinter {
 public:
  ErrorLogger(clang::CompilerInstance& compiler, std::deque<LoggedError>& errors)
      : TextDiagnosticPrinter(stream, compiler.getDiagnosticOpts()), compiler_(compiler), errors_(errors) {}

  void HandleDiagnostic(clang::DiagnosticsEngine::Level level, const clang::Diagnostic& diagnostic) override {
    TextDiagnosticPrinter::HandleDiagnostic(level, diagnostic);
    if (level >= clang::DiagnosticsEngine::Error) errors_.push_back(describe(diagnostic));
    // What is appended to the source is not an include.
    if (size_t appended = text.find("\n<entry>:"); text.starts_with("In file") && appended != std::string::npos)
      text.erase(0, appended + 1);
    if (!errors_.empty()) errors_.back().text += text;
    text.clear();
  }

 private:
  LoggedError describe(const clang::Diagnostic& diagnostic) const {
    LoggedError error{.location = diagnostic.getLocation(), .number = errors_.size()};
    if (!compiler_.hasSema()) return error;
    unsigned id = diagnostic.getID();
    error.isOfPreprocessor = compiler_.getPreprocessor().isParsingIfOrElifDirective() ||
                             (id >= clang::diag::DIAG_START_LEX && id < clang::diag::DIAG_START_PARSE);
    blameInstances(compiler_.getSema(), error);
    return error;
  }

  clang::CompilerInstance& compiler_;
  std::deque<LoggedError>& errors_;
};

}  // namespace

std::unique_ptr<clang::DiagnosticConsumer> makeErrorLogger(clang::CompilerInstance& compiler,
                                                           std::deque<LoggedError>& errors) {
  return std::make_unique<ErrorLogger>(compiler, errors);
}

void refuseFor(const std::vector<const LoggedError*>& errors, const std::vector<SkippedInclude>& skipped,
               std::string lead) {
  constexpr size_t MostShown = 5;
  std::string text = std::move(lead);
  // Clang repeats some errors at each end of its input.
  llvm::SetVector<llvm::StringRef> distinct;
  for (const LoggedError* error : errors) distinct.insert(error->text);
  for (llvm::StringRef error : distinct.getArrayRef().take_front(MostShown)) text += error;
  if (distinct.size() > MostShown) text += fmt::format("note: and {} more errors\n", distinct.size() - MostShown);

  auto isMissing = [](const SkippedInclude& include) { return include.absence != SkippedInclude::Absence::None; };
  size_t replaced = 0;
  for (const SkippedInclude& include : skipped)
    if (isMissing(include) || ++replaced <= MostShown)
      text += fmt::format("{}:{}: note: '{}' {}\n", include.location.file, include.location.line, include.name,
                          include.reason);
  if (llvm::any_of(skipped, isMissing))
    text += "help: if the entry needs a header that was not found, add its folder with -I or include_dirs";
  throw ir::Error(ir::ErrorKind::Compile, llvm::StringRef(text).rtrim().str());
}

}  // namespace unweave::frontend
