#include "frontend/parse/Reader.h"

#include <clang/AST/ASTConsumer.h>
#include <clang/AST/Attr.h>
#include <clang/AST/DeclCXX.h>
#include <clang/AST/DeclGroup.h>
#include <clang/Basic/Version.h>
#include <clang/Driver/CreateInvocationFromArgs.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendAction.h>
#include <clang/Lex/Preprocessor.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <clang/Parse/Parser.h>
#include <fmt/core.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <algorithm>
#include <mutex>

#include "frontend/SourceLimits.h"
#include "frontend/parse/Includes.h"
#include "frontend/parse/ResourceDir.h"
#include "frontend/recovery/ErrorLogger.h"

namespace unweave::frontend {
namespace {

/// Never run: Clang looks for the system's headers from where it takes itself to be.
constexpr const char* DriverPath = UNWEAVE_LLVM_PREFIX "/bin/clang++";

// clang-format off
constexpr const char* Arguments[] = {
    DriverPath, "-fsyntax-only",
    // Clang aborts unless it is told a version of PTX.
    "-x", "cuda", "--cuda-device-only", "--cuda-gpu-arch=sm_80", "--cuda-feature=+ptx80",
    "-nocudainc", "-nocudalib", "--cuda-path=/unweave", "-isystem", HeaderDir, "-include", "cuda_runtime.h",
    // Optimising turns on the type metadata that gives a struct copy its fields. Lifetime markers would turn a `break`
    // into a switch.
    "-O1", "-Xclang", "-new-struct-path-tbaa", "-Xclang", "-disable-lifetime-markers", "-fno-convergent-functions",
    "-fno-discard-value-names", "-gline-tables-only", "-gcolumn-info", "-fdebug-compilation-dir=.",
    "-fno-math-errno", "-ffp-contract=off", "-fno-builtin-printf", "-U_FORTIFY_SOURCE",
    // Otherwise every loop is marked as one not to unroll.
    "-funroll-loops",
    // These say which vtables a virtual call may use.
    "-Xclang", "-fwhole-program-vtables", "-Xclang", "-flto-unit",
    // What C++ leaves undefined here, a GPU does predictably.
    "-fno-strict-float-cast-overflow", "-fno-strict-return", "-fno-delete-null-pointer-checks", "-fno-finite-loops",
    // nvcc accepts these.
    "-Wno-c++11-narrowing", "-Wno-register", "-Wno-invalid-constexpr",
    // Guessing what was meant is slow, and misleads where a header is missing.
    "-w", "-fno-spell-checking", "-ferror-limit=10000", "-fno-color-diagnostics", "-fmessage-length=0", "-"};
// clang-format on

/// These override the above. A `throw` ends the run, so nothing is ever unwound.
constexpr const char* HostArguments[] = {"--cuda-host-only", "-Qunused-arguments", "-fignore-exceptions",
                                         "-fno-threadsafe-statics"};

/// Finding the system's headers is slow, so it is done once.
const clang::CompilerInvocation& commonInvocation(bool isForHost, bool isTolerated) {
  static std::mutex mutex;
  static std::unique_ptr<clang::CompilerInvocation> invocations[2][2];
  std::scoped_lock lock(mutex);
  std::unique_ptr<clang::CompilerInvocation>& invocation = invocations[isForHost][isTolerated];
  if (invocation) return *invocation;
  std::vector<const char*> arguments(std::begin(Arguments), std::end(Arguments));
  arguments.insert(arguments.end(), {"-resource-dir", resourceDir().c_str()});
  if (isForHost) llvm::append_range(arguments, HostArguments);
  // In any dialect, nvcc takes some constant expressions that Clang does only from C++23 on.
  arguments.push_back(isTolerated ? "-std=c++23" : "-std=c++17");
  if (isTolerated) arguments.push_back("-D__UNWEAVE_WHOLE_PRELUDE__");
  invocation = clang::createInvocation(arguments);
  if (!invocation) ir::internalError("Clang rejects the front end's options");
  return *invocation;
}

std::shared_ptr<clang::CompilerInvocation> invocationFor(const Source& source) {
  auto invocation = std::make_shared<clang::CompilerInvocation>(commonInvocation(source.isForHost, source.isTolerated));
  // To Clang, "-" is the standard input.
  std::string path = source.path.empty() || source.path == "-" ? "<source>" : source.path;
  clang::FrontendOptions& frontend = invocation->getFrontendOpts();
  frontend.Inputs = {clang::FrontendInputFile(path, frontend.Inputs.front().getKind())};
  frontend.DisableFree = false;
  clang::PreprocessorOptions& preprocessor = invocation->getPreprocessorOpts();
  // In a line that has no end, Clang counts each column from the line's start, which takes quadratic time.
  std::string text = source.text.ends_with('\n') ? source.text : source.text + '\n';
  preprocessor.addRemappedFile(path, llvm::MemoryBuffer::getMemBufferCopy(text, path).release());
  for (const auto& [name, value] : source.defines) preprocessor.addMacroDef(fmt::format("{}={}", name, value));
  addIncludeDirs(invocation->getHeaderSearchOpts(), source);
  return invocation;
}

/// Watches the tokens that the parser takes, and ends the input early when they pass a limit or the reader gives up.
class TokenGuard {
 public:
  TokenGuard(const Ast& ast, clang::DiagnosticsEngine& diagnostics, ParseLog& log)
      : ast_(ast), diagnostics_(diagnostics), log_(log), stackTop_(stackPosition()) {}

  void operator()(const clang::Token& token) {
    count(token);
    if (const char* excess = stopped_ ? nullptr : findExcess()) {
      unsigned id = diagnostics_.getCustomDiagID(clang::DiagnosticsEngine::Fatal, "%0");
      diagnostics_.Report(token.getLocation(), id) << excess;
      stopped_ = true;
    }
    bool isTolerated = ast_.source.isTolerated;
    stopped_ |=
        isTolerated ? diagnostics_.hasFatalErrorOccurred() : !log_.errors.empty() || !ast_.skippedIncludes.empty();
    if (isTolerated && !token.isAnnotation() && token.isNot(clang::tok::eof))
      log_.tokens.push_back({token.getLocation(), token.getKind(),
                             token.is(clang::tok::identifier) ? token.getIdentifierInfo() : nullptr});
    // A fatal error only silences the parser, and it has no other way to be stopped.
    if (stopped_) const_cast<clang::Token&>(token).setKind(clang::tok::eof);
  }

 private:
  static uintptr_t stackPosition() { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)); }

  void count(const clang::Token& token) {
    using namespace clang::tok;
    // Outside a braced list, a comma may be an operator.
    if (token.is(l_brace) && llvm::is_contained({equal, r_square, identifier, greater}, previous_)) isInList_ = true;
    if (token.is(semi)) isInList_ = false;
    bool endsExpression = token.isOneOf(semi, l_brace, r_brace) || (token.is(comma) && isInList_);
    expressionTokens_ = endsExpression ? 0 : expressionTokens_ + 1;
    previous_ = token.getKind();
    ++tokens_;
  }

  const char* findExcess() const {
    if (tokens_ > limit::Tokens) return "the source expands to too many tokens; move the kernel to a smaller file";
    if (expressionTokens_ > limit::ExpressionTokens) return "this expression is too long; split it into statements";
    if (stackPosition() + limit::ParserStackBytes < stackTop_) return "this code is nested too deeply; flatten it";
    return nullptr;
  }

  const Ast& ast_;
  clang::DiagnosticsEngine& diagnostics_;
  ParseLog& log_;
  uintptr_t stackTop_;
  size_t tokens_ = 0, expressionTokens_ = 0;
  clang::tok::TokenKind previous_ = clang::tok::unknown;
  bool isInList_ = false, stopped_ = false;
};

class Recorder : public clang::ASTConsumer {
 public:
  explicit Recorder(Ast& ast) : ast_(ast) {}

  bool HandleTopLevelDecl(clang::DeclGroupRef group) override {
    for (clang::Decl* declaration : group) record(declaration);
    return true;
  }
  void HandleCXXStaticMemberVarInstantiation(clang::VarDecl* variable) override { record(variable); }
  void HandleVTable(clang::CXXRecordDecl* record) override { ast_.dynamicClasses.push_back(record); }
  /// Asked only for the device, which has no use for the system's host functions.
  bool shouldSkipFunctionBody(clang::Decl* function) override {
    return !function->isTemplated() && !function->hasAttr<clang::CUDADeviceAttr>() &&
           !function->hasAttr<clang::CUDAGlobalAttr>() &&
           function->getASTContext().getSourceManager().isInSystemHeader(function->getLocation());
  }

 private:
  void record(clang::Decl* declaration) {
    if (!llvm::isa<clang::NamespaceDecl, clang::LinkageSpecDecl>(declaration))
      return ast_.declarations.push_back(declaration);
    for (clang::Decl* member : llvm::cast<clang::DeclContext>(declaration)->decls()) record(member);
  }

  Ast& ast_;
};

class RecordAction : public clang::ASTFrontendAction {
 public:
  explicit RecordAction(Ast& ast) : ast_(ast) {}

  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance&, llvm::StringRef) override {
    return std::make_unique<Recorder>(ast_);
  }

 private:
  Ast& ast_;
};

void checkOptions(const Source& source) {
  if (source.text.size() > limit::SourceBytes) {
    ir::refuse({ir::internFileName(source.path), 1, 1},
               fmt::format("the source has {} bytes, past the limit of {}", source.text.size(), limit::SourceBytes),
               "move the kernel to a smaller file, and pass large tables as arguments");
  }
  for (const auto& [name, value] : source.defines) {
    if ((name + value).find_first_of("\r\n") != std::string::npos)
      throw ir::Error(ir::ErrorKind::Argument, {.message = fmt::format("the macro '{}' holds a line break", name)});
  }
}

}  // namespace

struct Reader::State {
  explicit State(Ast& ast) : ast(ast), compiler(invocationFor(ast.source)), action(ast) {}
  ~State() {
    parser.reset();
    if (isOpen) action.EndSourceFile();
  }

  void watchTokens() { compiler.getPreprocessor().setTokenWatcher(TokenGuard(ast, compiler.getDiagnostics(), log)); }

  void parseToEnd() {
    clang::Parser::DeclGroupPtrTy group;
    auto imports = clang::Sema::ModuleImportState::NotACXX20Module;
    while (!parser->ParseTopLevelDecl(group, imports))
      if (group) compiler.getASTConsumer().HandleTopLevelDecl(group.get());
  }

  const Ast& ast;
  ParseLog log;
  clang::CompilerInstance compiler;
  RecordAction action;
  /// The tree lives until the action ends.
  bool isOpen = false;
  std::unique_ptr<clang::Parser> parser;
};

Reader::Reader(Ast& ast) {
  checkOptions(ast.source);
  state_ = std::make_unique<State>(ast);
  clang::CompilerInstance& compiler = state_->compiler;
  compiler.setVirtualFileSystem(fileSystemWithHeaders(ast.source));
  compiler.createDiagnostics(makeErrorLogger(compiler, state_->log.errors).release());
  state_->isOpen =
      compiler.createTarget() && state_->action.BeginSourceFile(compiler, compiler.getFrontendOpts().Inputs[0]);
  if (!state_->isOpen) ir::internalError("Clang could not start");

  clang::Preprocessor& preprocessor = compiler.getPreprocessor();
  preprocessor.enableIncrementalProcessing();
  watchIncludes(preprocessor, ast.source, ast.skippedIncludes, state_->log);
  compiler.createSema(clang::TU_Complete, nullptr);
  state_->parser =
      std::make_unique<clang::Parser>(preprocessor, compiler.getSema(), /*SkipFunctionBodies=*/!ast.source.isForHost);
  state_->watchTokens();
  preprocessor.EnterMainSourceFile();
  state_->parser->Initialize();
  state_->parseToEnd();
}

Reader::~Reader() = default;

void Reader::read(const std::string& text) {
  clang::SourceManager& sources = compiler().getSourceManager();
  clang::SourceLocation end = sources.getLocForEndOfFile(sources.getMainFileID());
  clang::FileID file =
      sources.createFileID(llvm::MemoryBuffer::getMemBufferCopy(text, "<entry>"), clang::SrcMgr::C_User, 0, 0, end);
  state_->watchTokens();
  compiler().getPreprocessor().EnterSourceFile(file, nullptr, end);
  state_->parser->ConsumeToken();
  state_->parseToEnd();
}

bool Reader::hasGivenUp() const {
  bool hasPassedLimit = compiler().getDiagnostics().hasFatalErrorOccurred() && log().errors.size() == 1;
  return !state_->ast.source.isTolerated && !hasPassedLimit &&
         (!log().errors.empty() || !state_->ast.skippedIncludes.empty());
}

clang::CompilerInstance& Reader::compiler() const { return state_->compiler; }

const ParseLog& Reader::log() const { return state_->log; }

ToolchainReport describeToolchain() {
  auto dirHolding = [](const char* header) -> std::string {
    for (const auto& entry : commonInvocation(false, false).getHeaderSearchOpts().UserEntries)
      if (llvm::sys::fs::exists(entry.Path + "/" + header)) return entry.Path;
    return "";
  };
  return {clang::getClangFullVersion(), dirHolding("stdarg.h"), dirHolding("cstddef")};
}

}  // namespace unweave::frontend
