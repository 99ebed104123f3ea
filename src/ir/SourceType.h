// What the source declares around an entry's code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "ir/Type.h"

namespace unweave::ir {

/// A C++ type, as far as passing arguments needs it.
struct SourceType {
  /// Enums are their underlying integers. Opaque is void, a function, a union, or anything else whose bytes have no
  /// one meaning.
  enum class Kind : uint8_t { Bool, Signed, Unsigned, Float, Pointer, Struct, Array, Opaque };

  Kind kind = Kind::Opaque;
  std::string spelling;
  uint64_t size = 0;
  uint64_t align = 1;
  bool isConst = false;
  bool isBrainFloat = false;  ///< A Float of two bytes is a __nv_bfloat16, and not a __half.

  std::string name;     ///< Of the parameter, variable or field that has this type.
  uint64_t offset = 0;  ///< Of a field, in its struct.

  /// A struct's fields, those of its bases included; or just an array's element, or a pointer's target. The target of
  /// a pointer that itself lies behind a pointer is Opaque.
  std::vector<SourceType> members;
  uint64_t count = 0;  ///< Of an array's elements.

  /// Of a Float.
  Type floatType() const {
    return size == 8 ? Type::F64 : size == 4 ? Type::F32 : isBrainFloat ? Type::BF16 : Type::F16;
  }
};

/// Data with static storage that an entry reaches: __device__ and __constant__ variables, vtables, constant tables.
struct Global {
  /// The eight bytes at `offset` hold the address of byte `addend` of another of the entry's globals.
  struct Relocation {
    uint64_t offset;
    unsigned target;
    int64_t addend;
  };

  std::string symbol;  ///< Unique in the file; entries that name the same symbol share the variable.
  SourceType type;     ///< Its name is the variable's qualified name, or empty if the compiler made it.
  bool isReadOnly = false;
  std::vector<std::byte> initial;
  std::vector<Relocation> relocations;
};

/// The arguments of __launch_bounds__. Zero stands for one that is missing.
struct LaunchLimits {
  unsigned mostThreads = 0;
  unsigned leastBlocks = 0;
};

}  // namespace unweave::ir
