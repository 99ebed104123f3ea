#include "frontend/Parse.h"

#include <clang/AST/ASTConsumer.h>
#include <clang/AST/DeclCXX.h>
#include <clang/AST/DeclGroup.h>
#include <clang/Basic/Version.h>
#include <clang/Driver/CreateInvocationFromArgs.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendAction.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Lex/Preprocessor.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <fmt/core.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <algorithm>

#include "frontend/EmbeddedHeaders.h"
#include "frontend/Limits.h"

namespace unweave::frontend {
namespace {

constexpr const char* HeaderDir = "/unweave/include";
/// Never run: Clang looks for the system's headers from where it takes itself to be.
constexpr const char* DriverPath = UNWEAVE_LLVM_PREFIX "/bin/clang++";
constexpr const char* ResourceDir = UNWEAVE_LLVM_PREFIX "/lib/clang/" CLANG_VERSION_MAJOR_STRING;

/// Under nvcc, a source can use much of the C++ library without including it. Few do, and those headers take longer to
/// parse than all the rest, so they come in only if the source has errors without them.
const std::pair<std::string, std::string> WholePrelude{"__UNWEAVE_WHOLE_PRELUDE__", "1"};

// clang-format off
constexpr const char* Arguments[] = {
    DriverPath, "-resource-dir", ResourceDir, "-fsyntax-only", "-std=c++17",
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
    "-w", "-ferror-limit=5", "-fno-color-diagnostics", "-fmessage-length=0", "-"};
// clang-format on

/// These override the above. A `throw` ends the run, so nothing is ever unwound.
constexpr const char* HostArguments[] = {"--cuda-host-only", "-Qunused-arguments", "-fignore-exceptions",
                                         "-fno-threadsafe-statics"};

/// Finding the system's headers is slow, so it is done once.
template <bool IsForHost = false>
const clang::CompilerInvocation& commonInvocation() {
  static const std::unique_ptr<clang::CompilerInvocation> invocation = [] {
    std::vector<const char*> arguments(std::begin(Arguments), std::end(Arguments));
    if (IsForHost) llvm::append_range(arguments, HostArguments);
    return clang::createInvocation(arguments);
  }();
  if (!invocation) ir::internalError("Clang rejects the front end's options");
  return *invocation;
}

llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> fileSystemWithHeaders() {
  auto headers = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  for (const EmbeddedHeader& header : embeddedHeaders())
    headers->addFile(llvm::Twine(HeaderDir) + "/" + header.name, 0, llvm::MemoryBuffer::getMemBuffer(header.text));
  auto files = llvm::makeIntrusiveRefCnt<llvm::vfs::OverlayFileSystem>(llvm::vfs::getRealFileSystem());
  files->pushOverlay(headers);
  return files;
}

std::shared_ptr<clang::CompilerInvocation> invocationFor(const Source& source) {
  auto invocation =
      std::make_shared<clang::CompilerInvocation>(source.isForHost ? commonInvocation<true>() : commonInvocation());
  // To Clang, "-" is the standard input.
  std::string path = source.path.empty() || source.path == "-" ? "<source>" : source.path;
  clang::FrontendOptions& frontend = invocation->getFrontendOpts();
  frontend.Inputs = {clang::FrontendInputFile(path, frontend.Inputs.front().getKind())};
  frontend.DisableFree = false;
  clang::PreprocessorOptions& preprocessor = invocation->getPreprocessorOpts();
  preprocessor.addRemappedFile(path, llvm::MemoryBuffer::getMemBufferCopy(source.text, path).release());
  for (const auto& [name, value] : source.defines) preprocessor.addMacroDef(fmt::format("{}={}", name, value));
  for (const std::string& dir : source.includeDirs)
    invocation->getHeaderSearchOpts().AddPath(dir, clang::frontend::Angled, false, true);
  return invocation;
}

/// Watches the tokens that the parser takes, and ends the input early when they pass a limit.
class TokenGuard {
 public:
  explicit TokenGuard(clang::DiagnosticsEngine& diagnostics) : diagnostics_(diagnostics), stackTop_(stackPosition()) {}

  void operator()(const clang::Token& token) {
    count(token);
    if (const char* excess = stopped_ ? nullptr : findExcess()) {
      unsigned id = diagnostics_.getCustomDiagID(clang::DiagnosticsEngine::Fatal, "%0");
      diagnostics_.Report(token.getLocation(), id) << excess;
      stopped_ = true;
    }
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

  clang::DiagnosticsEngine& diagnostics_;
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

struct Ast::State {
  State(Ast& ast, const Source& source) : compiler(invocationFor(source)), action(ast) {
    compiler.setVirtualFileSystem(fileSystemWithHeaders());
    compiler.createDiagnostics(new clang::TextDiagnosticPrinter(errorStream, compiler.getDiagnosticOpts()));
    isOpen = compiler.createTarget() && action.BeginSourceFile(compiler, compiler.getFrontendOpts().Inputs[0]);
    if (!isOpen) return;
    compiler.getPreprocessor().setTokenWatcher(TokenGuard(compiler.getDiagnostics()));
    llvm::consumeError(action.Execute());
  }
  ~State() {
    if (isOpen) action.EndSourceFile();
  }

  std::string errors;
  llvm::raw_string_ostream errorStream{errors};
  clang::CompilerInstance compiler;
  RecordAction action;
  /// The tree lives until the action ends.
  bool isOpen = false;
};

Ast::Ast(Source text) : source(std::move(text)) {
  checkOptions(source);
  state_ = std::make_unique<State>(*this, source);
  const clang::DiagnosticsEngine& diagnostics = compiler().getDiagnostics();
  bool failedOnlyFatally = diagnostics.hasFatalErrorOccurred() && diagnostics.getNumErrors() <= 1;
  if (diagnostics.hasErrorOccurred() && !failedOnlyFatally && !llvm::is_contained(source.defines, WholePrelude)) {
    source.defines.push_back(WholePrelude);
    declarations.clear();
    dynamicClasses.clear();
    state_ = std::make_unique<State>(*this, source);
  }
  throwErrors();
  if (!state_->isOpen) ir::internalError("Clang could not start");
}

Ast::~Ast() = default;

clang::CompilerInstance& Ast::compiler() const { return state_->compiler; }

clang::ASTContext& Ast::context() const { return state_->compiler.getASTContext(); }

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

void Ast::throwErrors() const {
  if (!compiler().getDiagnostics().hasErrorOccurred()) return;
  compiler().getDiagnostics().Reset(/*soft=*/true);
  throw ir::Error(ir::ErrorKind::Compile, llvm::StringRef(std::exchange(state_->errors, {})).rtrim().str());
}

ToolchainReport describeToolchain() {
  auto dirHolding = [](const char* header) -> std::string {
    for (const auto& entry : commonInvocation().getHeaderSearchOpts().UserEntries)
      if (llvm::sys::fs::exists(entry.Path + "/" + header)) return entry.Path;
    return "";
  };
  return {clang::getClangFullVersion(), dirHolding("stdarg.h"), dirHolding("cstddef")};
}

}  // namespace unweave::frontend
