#pragma once

#include "cuda/print/Kernel.h"

namespace unweave::cuda {

/// A host function whose kernels have been outlined and lowered for the GPU.
struct Program {
  struct Site {
    ir::Op* launch;
    std::unique_ptr<ir::Function> kernel;
    ir::Values arguments;
  };

  std::unique_ptr<ir::Function> host;
  std::vector<Site> sites;
};

/// What stands for each parameter of a host function, in the launcher that runs it.
struct Binding {
  CExpression code;
  std::string bytes;      ///< The size of its buffer, if that is known.
  bool isGlobal = false;  ///< Then `code` is valid only on the device.
};

/// A kernel that has been written.
struct WrittenKernel {
  std::string name;
  std::optional<size_t> templateParameter;
  std::map<size_t, CType> passed;  ///< By the index of the parameter.
  int64_t staticSharedBytes = 0;
};

/// The parts of a file that all its launchers add to.
struct FileParts {
  Names names;
  Helpers helpers;
  Writer kernels;
  std::map<std::string, WrittenKernel> written;  ///< By all that tells one kernel from another.
};

struct Launcher {
  std::string name;
  std::string stream;
  ir::LaunchLimits limits;  ///< For the kernels whose blocks have no fixed shape.
  std::vector<Binding> bindings;
  Names names;
  std::string kernelSuffix;  ///< Follows the name of a kernel of the source.
  std::string scratch;       ///< Its Scratch, if it has declared one already.
};

/// Writes the kernels to the file, and the statements that launch them to `out`. They return any error. The program is
/// used up.
void writeProgram(Program& program, const Launcher& launcher, FileParts& file, Writer& out);

}  // namespace unweave::cuda
