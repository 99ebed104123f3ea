#include "frontend/Frontend.h"

#include <llvm/Support/thread.h>

#include <future>
#include <mutex>

#include "frontend/SourceLimits.h"
#include "frontend/host/Lowering.h"
#include "frontend/host/Normalize.h"
#include "frontend/lower/Globals.h"
#include "frontend/lower/Structure.h"
#include "frontend/normalize/Normalize.h"
#include "frontend/parse/Generate.h"
#include "frontend/parse/NamedLines.h"

namespace unweave::frontend {
namespace {

/// Clang and LLVM recurse as deeply as the source is nested.
template <class Work>
auto onLargeStack(Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  llvm::thread(std::optional<unsigned>(limit::StackBytes), std::ref(task)).join();
  return result.get();
}

const clang::FunctionDecl& findEntry(Ast& ast, const EntryName& name) {
  ast.recover();
  const clang::FunctionDecl& function = name.templateArguments.empty() ? findKernel(ast, name) : instantiate(ast, name);
  prepareForGeneration(ast);
  return function;
}

}  // namespace

struct TranslationUnit::State {
  explicit State(Source source) : ast(std::move(source)), kernels(listKernels(ast)) { findNamedLines(ast); }

  Entry lower(const EntryName& name) {
    std::string spelling = name.qualified + name.templateArguments;
    const clang::FunctionDecl& function = findEntry(ast, name);
    if (isKernel(function)) return lowerKernel(ast, function, spelling);
    if (!hostAst) {
      Source source = ast.source;
      source.isForHost = true;
      hostAst = std::make_unique<Ast>(std::move(source));
    }
    return lowerHost(generateHost(*hostAst, findEntry(*hostAst, name), spelling), ast);
  }

  Entry lowerKernel(const Ast& device, const clang::FunctionDecl& kernel, const std::string& name) {
    Program program = generate(device, kernel);
    normalize(program);
    return structure(program, name, functionIds);
  }

  Entry lowerHost(HostCode code, const Ast& device) {
    normalize(code);
    DeviceSide side(device, std::bind_front(&State::lowerKernel, this, std::cref(device)));
    return structure(code, side, functionIds);
  }

  Ast ast;
  std::unique_ptr<Ast> hostAst;  ///< Once a host function has been asked for.
  std::vector<Declaration> kernels;
  FunctionIds functionIds;
  std::mutex mutex;
};

TranslationUnit::TranslationUnit(Source source)
    : state_(onLargeStack([&] { return std::make_unique<State>(std::move(source)); })) {}

TranslationUnit::~TranslationUnit() = default;

const std::vector<Declaration>& TranslationUnit::kernels() const { return state_->kernels; }

const std::vector<SkippedInclude>& TranslationUnit::skippedIncludes() const { return state_->ast.skippedIncludes; }

Entry TranslationUnit::lower(const std::string& name) const {
  EntryName entryName(name);
  std::scoped_lock lock(state_->mutex);
  Entry entry = onLargeStack([&] { return state_->lower(entryName); });
  applyNamedLines(state_->ast.source, *entry.function);
  return entry;
}

bool TranslationUnit::hasNumberedFunctions() const {
  std::scoped_lock lock(state_->mutex);
  return !state_->functionIds.isEmpty();
}

Global TranslationUnit::variable(const std::string& name) const {
  std::scoped_lock lock(state_->mutex);
  return onLargeStack([&] {
    state_->ast.recover();
    prepareForGeneration(state_->ast);
    return rootVariable(generate(state_->ast, findVariable(state_->ast, name)));
  });
}

}  // namespace unweave::frontend
