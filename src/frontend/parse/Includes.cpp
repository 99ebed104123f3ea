#include "frontend/parse/Includes.h"

#include <clang/Lex/HeaderSearchOptions.h>
#include <clang/Lex/Preprocessor.h>
#include <fmt/core.h>
#include <fnmatch.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/VirtualFileSystem.h>

#include "frontend/parse/EmbeddedHeaders.h"
#include "frontend/parse/FileSystem.h"
#include "frontend/recovery/ParseLog.h"

namespace unweave::frontend {
namespace {

using llvm::StringRef;
using Absence = SkippedInclude::Absence;

/// Headers that are never read, even where they are installed, and what is read in their place.
struct StandIn {
  const char* patterns;
  const char* text;    ///< {} is the header's name without its folders.
  const char* reason;  ///< Null if nothing is lost.
};

constexpr const char* InPart = "is replaced by the part of it that kernels use";
constexpr StandIn StandIns[] = {
    {"builtin_types.h cuda_runtime_api.h device_atomic_functions.h device_functions.h device_launch_parameters.h "
     "driver_types.h math_functions.h vector_functions.h vector_types.h",
     "#include <cuda_runtime.h>", nullptr},
    {"cuda.h", "#include <stdint.h>\n#include <cuda_runtime.h>", nullptr},
    {"cooperative_groups/memcpy_async.h cooperative_groups/reduce.h cooperative_groups/scan.h",
     "#include <cooperative_groups.h>", nullptr},
    {"ATen/ceil_div.h ATen/cuda/DeviceUtils.cuh ATen/native/cuda/*.cuh THC/THCDeviceUtils.cuh",
     "#include <unweave/aten/device_utils.h>", InPart},
    {"torch/*.h ATen/*.h ATen/*.cuh c10/*.h THC/*.h THC/*.cuh", "#include <unweave/aten.h>", InPart},
    {"cub/*.cuh", "#include <unweave/cub.h>", InPart},
    {"thrust/*.h", "#include <unweave/thrust.h>", InPart},
    {"cuda/std/*", "#include <unweave/cuda_std.h>\n#include <{}>", nullptr},
    {"cuda/atomic cuda/cmath cuda/functional", "#include <unweave/cuda_std.h>", InPart},
    {"nvToolsExt*.h nvtx3/nvToolsExt*.h", "#include <unweave/nvtx.h>", InPart},
    // Sources count on these for the types of 16 bits, and for the integers of fixed widths.
    {"cublas.h cublas_api.h cublas_v2.h cublasLt.h cublasXt.h cusolverDn.h cusolverSp.h cusparse.h cusparse_v2.h",
     "#include <cuda_bf16.h>\n#include <stdint.h>", "is not supported"},
    {"mma.h nccl.h", "#include <cuda_bf16.h>", "is not supported"},
    {"cudnn.h cudnn_frontend.h nvtx3/*.h nvtx3/*.hpp cuda_pipeline.h cuda_awbarrier.h cuda/barrier cuda/pipeline "
     "cuda/ptx cuda/semaphore pybind11/*.h Python.h",
     "#include <stdint.h>", "is not supported"},
    {"cufft.h cufftXt.h curand.h curand_kernel.h curand_philox4x32_x.h npp.h nvml.h nvrtc.h cuda_gl_interop.h", "",
     "is not supported"},
};

/// Headers that are read where they are installed, and may be missing elsewhere. They declare only names of their own,
/// so an entry that needs one of them has an error, and no other entry can tell. A name that a user might give to a
/// header too stands in angle brackets.
constexpr const char* HarmlessHeaders =
    "omp.h mpi.h GL/*.h GLES[23]/*.h EGL/*.h GLFW/*.h glad/*.h vulkan/* X11/*.h SDL.h SDL[23]/*.h imgui.h "
    "imgui_impl_*.h "
    "stb_image*.h png.h jpeglib.h zlib.h hdf5.h H5Cpp.h netcdf.h cblas.h lapacke.h fftw3.h "
    "opencv2/opencv.hpp opencv2/highgui* opencv2/imgcodecs* opencv2/imgproc* opencv2/videoio* "
    "gtest/*.h gmock/*.h catch2/* benchmark/benchmark.h glog/*.h gflags/*.h spdlog/*.h nlohmann/*.hpp yaml-cpp/*.h "
    "nanobind/*.h numpy/arrayobject.h mex.h "
    // Of NVIDIA's samples and of the toolkit.
    "helper_cuda.h helper_cuda_drvapi.h <helper_functions.h> <helper_gl.h> <helper_image.h> <helper_string.h> "
    "<helper_timer.h> cuComplex.h cudaEGL.h cudaGL.h cudaProfiler.h cudaTypedefs.h cuda_device_runtime_api.h "
    "cuda_egl_interop.h cuda_occupancy.h cuda_surface_types.h cuda_texture_types.h cudnn_*.h cufftw.h cupti*.h "
    "curand_*.h cusolver*.h nppi*.h npps*.h nvJitLink.h nvjpeg.h channel_descriptor.h driver_functions.h "
    "host_defines.h <device_types.h> <library_types.h> <surface_functions.h> <surface_types.h> "
    "texture_fetch_functions.h texture_indirect_functions.h <texture_types.h>";

/// Files by which the folders of the CUDA toolkit and of PyTorch are known.
constexpr const char* Landmarks[] = {"cuda_runtime_api.h", "cub/cub.cuh", "cuda/std/version",
                                     "thrust/version.h",   "ATen/ATen.h", "torch/all.h"};

template <class Patterns>
bool matches(const Patterns& patterns, const std::string& header) {
  return llvm::any_of(patterns, [&](StringRef pattern) {
    return pattern == header || fnmatch(pattern.str().c_str(), header.c_str(), 0) == 0;
  });
}

const StandIn* standInFor(const std::string& header) {
  for (const StandIn& standIn : StandIns)
    if (matches(llvm::split(standIn.patterns, ' '), header)) return &standIn;
  return nullptr;
}

Absence absenceOf(const std::string& header, bool isAngled, const Source& source) {
  auto harmless = llvm::split(HarmlessHeaders, ' ');
  if (matches(harmless, header) || (isAngled && matches(harmless, "<" + header + ">"))) return Absence::Harmless;
  return matches(source.skipIncludes, header) ? Absence::Vouched : Absence::Unexcused;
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
  IncludeWatcher(clang::Preprocessor& preprocessor, const Source& source, std::vector<SkippedInclude>& skipped,
                 ParseLog& log)
      : preprocessor_(preprocessor),
        sources_(preprocessor.getSourceManager()),
        source_(source),
        skipped_(skipped),
        log_(log) {}

  bool FileNotFound(StringRef) override { return true; }

  void InclusionDirective(clang::SourceLocation hash, const clang::Token&, StringRef name, bool isAngled,
                          clang::CharSourceRange, clang::OptionalFileEntryRef file, StringRef folder, StringRef,
                          const clang::Module*, bool, clang::SrcMgr::CharacteristicKind) override {
    const StandIn* standIn = file && folder == HeaderDir ? standInFor(name.str()) : nullptr;
    const char* reason = !file ? "was not found" : standIn ? standIn->reason : nullptr;
    if (!reason) return;
    clang::PresumedLoc place = sources_.getPresumedLoc(hash);
    SkippedInclude include{name.str(),
                           {ir::internFileName(place.getFilename()), place.getLine(), place.getColumn()},
                           reason,
                           file ? Absence::None : absenceOf(name.str(), isAngled, source_)};
    if (!file) logGap(include);
    auto isSame = [&](const SkippedInclude& other) { return other.name == name && other.absence == include.absence; };
    if (llvm::none_of(skipped_, isSame)) skipped_.push_back(std::move(include));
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
  void logGap(const SkippedInclude& include) {
    ir::Diagnostic error{
        include.location,
        fmt::format("'{}' was not found, and is part of a declaration that the entry needs", include.name)};
    log_.gaps.push_back({static_cast<unsigned>(log_.tokens.size()), {error.render() + "\n"}});
  }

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
      if (include.absence == Absence::Vouched && !llvm::is_contained(include.testedMacros, macro))
        include.testedMacros.emplace_back(macro);
  }

  clang::Preprocessor& preprocessor_;
  const clang::SourceManager& sources_;
  const Source& source_;
  std::vector<SkippedInclude>& skipped_;
  ParseLog& log_;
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

void watchIncludes(clang::Preprocessor& preprocessor, const Source& source, std::vector<SkippedInclude>& skipped,
                   ParseLog& log) {
  preprocessor.addPPCallbacks(std::make_unique<IncludeWatcher>(preprocessor, source, skipped, log));
}

void requireIncludes(const std::vector<SkippedInclude>& skipped) {
  std::string text;
  for (const SkippedInclude& include : skipped)
    if (include.absence == Absence::Unexcused)
      text += ir::Diagnostic{include.location, fmt::format("'{}' was not found", include.name)}.render() + "\n";
  if (text.empty()) return;
  throw ir::Error(
      ir::ErrorKind::Compile,
      text +
          "help: add its folder with -I or include_dirs. If it cannot change the entries that you use, name it with "
          "--skip-include or skip_includes");
}

}  // namespace unweave::frontend
