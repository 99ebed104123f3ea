#include "frontend/Includes.h"

#include <clang/Lex/HeaderSearchOptions.h>
#include <clang/Lex/Preprocessor.h>
#include <fmt/core.h>
#include <fnmatch.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/VirtualFileSystem.h>

#include "frontend/EmbeddedHeaders.h"
#include "frontend/FileSystem.h"

namespace unweave::frontend {
namespace {

using llvm::StringRef;

/// Headers that are never read, even where they are installed, and what is read in their place.
struct StandIn {
  const char* patterns;
  const char* text;    ///< {} is the header's name without its folders.
  const char* reason;  ///< Null if nothing is lost.
};

constexpr const char* InPart = "is replaced by the part of it that kernels use";
constexpr StandIn StandIns[] = {
    {"ATen/ceil_div.h ATen/cuda/DeviceUtils.cuh ATen/native/cuda/*.cuh THC/THCDeviceUtils.cuh",
     "#include <unweave/aten/device_utils.h>", InPart},
    {"torch/*.h ATen/*.h ATen/*.cuh c10/*.h THC/*.h THC/*.cuh", "#include <unweave/aten.h>", InPart},
    {"cub/*.cuh", "#include <unweave/cub.h>", InPart},
    {"thrust/*.h", "#include <unweave/thrust.h>", InPart},
    {"cuda/std/*", "#include <unweave/cuda_std.h>\n#include <{}>", nullptr},
    {"cuda/atomic cuda/cmath cuda/functional", "#include <unweave/cuda_std.h>", InPart},
    // Sources count on these for the types of 16 bits.
    {"cublas.h cublas_api.h cublas_v2.h cublasLt.h cublasXt.h cusolverDn.h cusolverSp.h cusparse.h cusparse_v2.h mma.h "
     "nccl.h",
     "#include <cuda_bf16.h>", "is not supported"},
    {"cudnn.h cudnn_frontend.h cufft.h cufftXt.h curand.h "
     "curand_kernel.h curand_philox4x32_x.h npp.h nvml.h "
     "nvrtc.h nvToolsExt.h nvtx3/*.h nvtx3/*.hpp cuda_profiler_api.h cuda_gl_interop.h cuda_pipeline.h "
     "cuda_awbarrier.h cuda/barrier cuda/pipeline cuda/ptx cuda/semaphore "
     "pybind11/*.h Python.h",
     "", "is not supported"},
};

/// Files by which the folders of the CUDA toolkit and of PyTorch are known.
constexpr const char* Landmarks[] = {"cuda_runtime_api.h", "cub/cub.cuh", "cuda/std/version",
                                     "thrust/version.h",   "ATen/ATen.h", "torch/all.h"};

const StandIn* standInFor(const std::string& header) {
  for (const StandIn& standIn : StandIns)
    for (StringRef pattern : llvm::split(standIn.patterns, ' '))
      if (fnmatch(pattern.str().c_str(), header.c_str(), 0) == 0) return &standIn;
  return nullptr;
}

bool holdsStandIns(const std::string& folder) {
  return llvm::any_of(StandIns, [&](const StandIn& standIn) {
    return llvm::any_of(llvm::split(standIn.patterns, ' '), [&](StringRef pattern) {
      return pattern.starts_with(folder + "/") ||
             (pattern.contains("/*") && StringRef(folder).starts_with(pattern.split('*').first));
    });
  });
}

/// Our headers. A stand-in, or a folder on the way to one, comes into being when it is first looked for.
class HeaderFiles : public llvm::vfs::InMemoryFileSystem {
 public:
  HeaderFiles() {
    for (const EmbeddedHeader& header : embeddedHeaders())
      add(header.name, llvm::MemoryBuffer::getMemBuffer(header.text));
  }

  llvm::ErrorOr<llvm::vfs::Status> status(const llvm::Twine& path) override {
    provide(path.str());
    return InMemoryFileSystem::status(path);
  }
  llvm::ErrorOr<std::unique_ptr<llvm::vfs::File>> openFileForRead(const llvm::Twine& path) override {
    provide(path.str());
    return InMemoryFileSystem::openFileForRead(path);
  }

 private:
  void add(const llvm::Twine& name, std::unique_ptr<llvm::MemoryBuffer> text) {
    addFile(llvm::Twine(HeaderDir) + "/" + name, 0, std::move(text));
  }

  void provide(const std::string& path) {
    StringRef name = path;
    if (!name.consume_front(HeaderDir) || !name.consume_front("/") || InMemoryFileSystem::status(path)) return;
    if (const StandIn* standIn = standInFor(name.str())) {
      std::string text = fmt::format(fmt::runtime(standIn->text), llvm::sys::path::filename(name).str());
      add(name, llvm::MemoryBuffer::getMemBufferCopy(text + "\n"));
    } else if (!name.contains('.') && holdsStandIns(name.str())) {
      add(name + "/.folder", llvm::MemoryBuffer::getMemBuffer(""));
    }
  }
};

class IncludeWatcher : public clang::PPCallbacks {
 public:
  IncludeWatcher(clang::Preprocessor& preprocessor, std::vector<SkippedInclude>& skipped)
      : preprocessor_(preprocessor), sources_(preprocessor.getSourceManager()), skipped_(skipped) {}

  bool FileNotFound(StringRef) override { return true; }

  void InclusionDirective(clang::SourceLocation hash, const clang::Token&, StringRef name, bool, clang::CharSourceRange,
                          clang::OptionalFileEntryRef file, StringRef folder, StringRef, const clang::Module*, bool,
                          clang::SrcMgr::CharacteristicKind) override {
    const StandIn* standIn = file && folder == HeaderDir ? standInFor(name.str()) : nullptr;
    const char* reason = !file ? "was not found" : standIn ? standIn->reason : nullptr;
    if (!reason || llvm::any_of(skipped_, [&](const SkippedInclude& other) { return other.name == name; })) return;
    clang::PresumedLoc place = sources_.getPresumedLoc(hash);
    skipped_.push_back({name.str(), {ir::internFileName(place.getFilename()), place.getLine()}, reason, !file});
  }

  void Ifdef(clang::SourceLocation, const clang::Token& name, const clang::MacroDefinition&) override { test(name); }
  void Ifndef(clang::SourceLocation, const clang::Token& name, const clang::MacroDefinition&) override { test(name); }
  void If(clang::SourceLocation, clang::SourceRange condition, ConditionValueKind) override { test(condition); }
  void Elif(clang::SourceLocation, clang::SourceRange condition, ConditionValueKind value,
            clang::SourceLocation) override {
    if (value != CVK_NotEvaluated) test(condition);
  }

  /// One that is tested and then defined as nothing is an include guard.
  void MacroDefined(const clang::Token& name, const clang::MacroDirective* definition) override {
    if (definition->getMacroInfo()->getNumTokens() != 0) return;
    for (SkippedInclude& include : skipped_) std::erase(include.testedMacros, name.getIdentifierInfo()->getName());
  }

 private:
  void test(const clang::Token& name) { test(name.getIdentifierInfo()->getName(), name.getLocation()); }

  void test(clang::SourceRange condition) {
    if (skipped_.empty()) return;
    auto isLetter = [](char c) { return llvm::isAlnum(c) || c == '_'; };
    StringRef text =
        clang::Lexer::getSourceText(sources_.getExpansionRange(condition), sources_, preprocessor_.getLangOpts());
    while (!(text = text.drop_until(isLetter)).empty()) {
      StringRef word = text.take_while(isLetter);
      if (word == word.upper()) test(word, condition.getBegin());
      text = text.drop_front(word.size());
    }
  }

  void test(StringRef macro, clang::SourceLocation where) {
    if (!llvm::isAlpha(macro.front()) || sources_.isInSystemHeader(where) || preprocessor_.isMacroDefined(macro))
      return;
    for (SkippedInclude& include : skipped_)
      if (include.isMissing && !llvm::is_contained(include.testedMacros, macro))
        include.testedMacros.emplace_back(macro);
  }

  clang::Preprocessor& preprocessor_;
  const clang::SourceManager& sources_;
  std::vector<SkippedInclude>& skipped_;
};

}  // namespace

llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> fileSystemWithHeaders(const Source& source) {
  auto files = llvm::makeIntrusiveRefCnt<llvm::vfs::OverlayFileSystem>(fileSystemOf(source.files));
  files->pushOverlay(llvm::makeIntrusiveRefCnt<HeaderFiles>());
  return files;
}

void addIncludeDirs(clang::HeaderSearchOptions& options, const Source& source) {
  for (const std::string& dir : source.includeDirs) {
    bool isLibrary = llvm::any_of(
        Landmarks, [&](const char* file) { return source.files->at(dir + "/" + file).kind != Files::Kind::Missing; });
    options.AddPath(dir, isLibrary ? clang::frontend::After : clang::frontend::Angled, false, true);
  }
}

void skipMissingIncludes(clang::Preprocessor& preprocessor, std::vector<SkippedInclude>& skipped) {
  preprocessor.addPPCallbacks(std::make_unique<IncludeWatcher>(preprocessor, skipped));
}

}  // namespace unweave::frontend
