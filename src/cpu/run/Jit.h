// Turns an LLVM module into machine code for this processor.
#pragma once

#include <memory>
#include <string>

namespace llvm {
class Module;
}

namespace unweave::cpu {

struct Target {
  std::string processor;       ///< Such as "znver3".
  std::string instructionSet;  ///< Such as "AVX2".
  unsigned vectorBytes;
  std::string features;  ///< As LLVM takes them.
  bool hasAvx2AndFma;

  unsigned floatLanes() const { return vectorBytes / sizeof(float); }
};
/// This processor, at the width that UNWEAVE_VECTOR_BITS names if that is set. Throws an argument error for a bad one.
const Target& hostTarget();

/// Cleans up after the emitter. It never changes how anything is rounded.
void optimise(llvm::Module& module);

std::string llvmText(const llvm::Module& module);
std::string assemblyText(llvm::Module& module);

/// An object file for a module that defines one external function. Any process with the same target can load it.
std::string compileFunction(llvm::Module& module, const char* name);
/// The address of the function in such a file. The code lives as long as the pointer.
std::shared_ptr<void> loadFunction(std::string object);

}  // namespace unweave::cpu
