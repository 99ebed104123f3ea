#include "cuda/run/Nvrtc.h"

#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <set>
#include <sstream>

#include "runtime/DiskCache.h"

namespace unweave::cuda {
namespace {

using api::Handle;

constexpr int kOldestMajor = 12;

struct Nvrtc {
  using Self = Nvrtc;

  [[noreturn]] void fail(const char* function, api::Status status) const {
    launchError(fmt::format("{} failed with {}", function, nameOf(status)));
  }

  const char* nameOf(api::Status status) const {
    return library.find<const char*(api::Status)>("nvrtcGetErrorString")(status);
  }

  Version version() const {
    Version found;
    nvrtcVersion(&found.major, &found.minor);
    return found;
  }

  SharedLibrary library;
  UNWEAVE_NVRTC_FUNCTIONS(UNWEAVE_LOAD_FUNCTION)
};

/// An NVRTC, and the architecture that it is to compile for.
struct Compiler {
  std::unique_ptr<const Nvrtc> nvrtc;
  int target = 0;
  bool isExact = false;  ///< The target is the GPU's own architecture, so the result is machine code and not PTX.
};

/// The newest architecture that NVRTC knows and whose code the GPU can run, or 0.
int targetFor(const Nvrtc& nvrtc, int architecture) {
  int count = 0;
  nvrtc.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  nvrtc.nvrtcGetSupportedArchs(known.data());
  std::erase_if(known, [&](int other) { return other > architecture; });
  return known.empty() ? 0 : std::ranges::max(known);
}

/// Empty if it will do. A driver takes machine code from later minor versions, but no PTX.
std::string objectionTo(const Compiler& compiler, const Gpu& gpu) {
  Version version = compiler.nvrtc->version(), driver = gpu.driver.version();
  if (compiler.target == 0) return fmt::format("cannot compile for a GPU as old as sm_{}", gpu.architecture);
  if (compiler.isExact ? version.major > driver.major : version > driver)
    return fmt::format("is too new for a driver for CUDA {}", driver.text());
  return "";
}

using Path = std::filesystem::path;

std::vector<Path> foldersIn(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value ? value : "");
  std::vector<Path> folders;
  for (std::string folder; std::getline(list, folder, ':');)
    if (Path(folder).is_absolute()) folders.emplace_back(folder);
  return folders;
}

/// Python's package folders, found without Python by the extension modules that have been loaded from them.
std::vector<Path> packageFolders() {
  std::vector<Path> folders = foldersIn("PYTHONPATH");
  auto addFolderOf = [](dl_phdr_info* library, size_t, void* found) {
    Path folder;
    for (const Path& part : Path(library->dlpi_name)) {
      folder /= part;
      if (part == "site-packages" || part == "dist-packages") static_cast<std::vector<Path>*>(found)->push_back(folder);
    }
    return 0;
  };
  dl_iterate_phdr(addFolderOf, &folders);
  std::set<Path> seen;
  std::erase_if(folders, [&](const Path& folder) { return !seen.insert(folder).second; });
  return folders;
}

std::vector<Path> toolkitFolders(int major) {
  std::vector<Path> folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"})
    std::ranges::copy(foldersIn(variable), std::back_inserter(folders));
  folders.insert(folders.end(), {"/usr/local/cuda", fmt::format("/usr/local/cuda-{}", major), "/opt/cuda"});
  constexpr int kLastMinor = 9;
  for (int minor = kLastMinor; minor >= 0; --minor)
    folders.emplace_back(fmt::format("/usr/local/cuda-{}.{}", major, minor));
  return folders;
}

/// Where an NVRTC of this major version may be, best first: the name that the loader knows it by, and then the files
/// that exist in NVIDIA's Python wheels and in toolkits.
std::vector<std::string> nvrtcFiles(int major) {
  std::string name = fmt::format("libnvrtc.so.{}", major);
  std::vector<std::string> files = {name};
  auto lookIn = [&](const Path& folder) {
    if (std::error_code ignored; exists(folder / name, ignored)) files.push_back(folder / name);
  };
  for (const Path& packages : packageFolders()) {
    lookIn(packages / fmt::format("nvidia/cu{}/lib", major));
    lookIn(packages / "nvidia/cuda_nvrtc/lib");
  }
  for (const Path& toolkit : toolkitFolders(major)) {
    lookIn(toolkit / "lib64");
    lookIn(toolkit / "lib");
  }
  return files;
}

/// One that is newer than the driver comes last, and is there only to be named in the error.
std::vector<std::string> candidatesFor(Version driver) {
  if (auto chosen = fileNamedBy("UNWEAVE_NVRTC")) return {*chosen};
  std::vector<std::string> files;
  for (int major = driver.major; major >= kOldestMajor; --major)
    std::ranges::move(nvrtcFiles(major), std::back_inserter(files));
  files.insert(files.end(), {"libnvrtc.so", nvrtcFiles(driver.major + 1).back()});
  return files;
}

Compiler compilerFor(const Gpu& gpu) {
  Version driver = gpu.driver.version();
  Compiler best;
  std::string notLoaded;
  std::set<std::string> objections;
  for (const std::string& file : candidatesFor(driver)) {
    std::string problem;
    std::optional<SharedLibrary> library = SharedLibrary::open(file, problem);
    if (notLoaded.empty()) notLoaded = problem;
    if (!library) continue;
    Compiler compiler{std::unique_ptr<const Nvrtc>(new Nvrtc{*library})};
    compiler.target = targetFor(*compiler.nvrtc, gpu.architecture);
    compiler.isExact = compiler.target == gpu.architecture;
    if (std::string objection = objectionTo(compiler, gpu); !objection.empty()) {
      objections.insert(fmt::format("NVRTC {} {}", compiler.nvrtc->version().text(), objection));
    } else if (compiler.isExact) {
      return compiler;
    } else if (compiler.target > best.target) {
      best = std::move(compiler);
    }
  }
  if (best.nvrtc) return best;
  std::string cause = objections.empty() ? ", which cannot be loaded: " + notLoaded : "";
  for (const std::string& objection : objections) cause += (cause.empty() ? ", but " : ", and ") + objection;
  launchError("the backend 'cuda' needs NVRTC" + cause,
              fmt::format("install a CUDA toolkit or a wheel of NVRTC that knows sm_{}, from version {} to that of the "
                          "driver, {}; or set UNWEAVE_NVRTC to its file",
                          gpu.architecture, kOldestMajor, driver.text()));
}

/// NVRTC opens this library by its bare name, and some of its builds do not tell the loader to look beside them.
void loadBuiltins(const Nvrtc& nvrtc) {
  std::string name = "libnvrtc-builtins.so." + nvrtc.version().text(), problem;
  std::error_code ignored;
  for (const std::filesystem::path& file : {nvrtc.library.path(), canonical(nvrtc.library.path(), ignored)})
    if (file.has_parent_path() && SharedLibrary::open(file.parent_path() / name, problem)) return;
}

template <class GetSize, class Get>
std::string fetch(Handle program, const GetSize& getSize, const Get& get) {
  size_t size = 0;
  getSize(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

std::string compileWith(const Compiler& compiler, const KernelSource& source) {
  const Nvrtc& nvrtc = *compiler.nvrtc;
  loadBuiltins(nvrtc);
  std::string target = fmt::format("--gpu-architecture={}_{}", compiler.isExact ? "sm" : "compute", compiler.target);
  // Multiply-adds were fused before differentiation. Fusing more could make a replay round differently.
  std::array options = {target.c_str(), "--std=c++17", "--fmad=false"};

  Handle program = nullptr;
  nvrtc.nvrtcCreateProgram(&program, source.text.c_str(), (source.name + ".cu").c_str(), 0, nullptr, nullptr);
  std::unique_ptr<Handle, api::Status (*)(Handle*)> owner(&program, nvrtc.nvrtcDestroyProgram.unchecked);
  if (api::Status status = nvrtc.nvrtcCompileProgram.unchecked(program, options.size(), options.data())) {
    std::string log = fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
    std::string cause =
        fmt::format("nvrtcCompileProgram failed with {} on '{}':\n{}", nvrtc.nameOf(status), source.name, log.c_str());
    if (status != api::kMissingBuiltins) ir::internalError(cause);
    launchError(cause, fmt::format("put libnvrtc-builtins.so.{} beside {}, or set UNWEAVE_NVRTC to a complete NVRTC",
                                   nvrtc.version().text(), nvrtc.library.path().string()));
  }
  return compiler.isExact ? fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
                          : fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX);
}

}  // namespace

std::string compileWithNvrtc(const KernelSource& source, const Gpu& gpu) {
  Compiler compiler = compilerFor(gpu);
  std::string key = fmt::format("NVRTC {} {} {} {}", compiler.nvrtc->version().text(), gpu.architecture,
                                compiler.target, source.text);
  return runtime::cached(key, [&] { return compileWith(compiler, source); });
}

std::string probeNvrtc(const Gpu& gpu) {
  Compiler compiler = compilerFor(gpu);
  gpu.loadModule(compileWith(compiler, {"extern \"C\" __global__ void probe() {}\n", "probe"}));
  return compiler.nvrtc->version().text();
}

}  // namespace unweave::cuda
