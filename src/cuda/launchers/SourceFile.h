// One self-contained .cu file. docs/emitted-cuda.md describes it for its users.
#pragma once

#include "cuda/launchers/Program.h"

namespace unweave::cuda {

/// Indices of the parameters of an entry's function.
using Indices = std::set<unsigned>;

/// The entry, and what has been asked of it.
struct Subject {
  const ir::Function& entry;
  const std::vector<ir::SourceType>& parameters;
  const std::vector<ir::Global>& globals;
  ir::LaunchLimits limits;
  std::optional<std::array<unsigned, 3>> block;
  std::vector<unsigned> bufferOf;  ///< For each parameter, the first that is the same buffer, or else itself.
  Indices written;
  Indices inputs, outputs;  ///< Of a derivative.
  bool overwrites = false;
  bool takesNullCotangents = false;
  std::optional<unsigned> soleCotangent;  ///< The output without whose cotangent there is nothing to do.
  bool isKernel = true;                   ///< Or else a host function, which takes no launch shape.

  std::string_view noun() const { return isKernel ? "kernel" : "function"; }
};

struct ReversePrograms {
  /// A residual that the forward program fills. They are in the order of their numbers.
  struct Computed {
    std::string name, description;
    bool startsAsZeros;
  };

  Program sizes, forward, backward;  ///< As in autodiff::ReverseMode. The first is empty if nothing is computed.
  std::vector<Computed> computed;
  bool mayOverflow = false;  ///< Whether the only one is a log whose size is a guess.
  Indices snapshots;         ///< Written buffers whose initial contents the backward program reads.
  Indices toClear;           ///< Inputs whose gradients the launcher must set to zero.
};

std::string printPrimal(const Subject& subject, Program program);
std::string printForwardMode(const Subject& subject, Program program);
std::string printReverseMode(const Subject& subject, ReversePrograms programs);

}  // namespace unweave::cuda
