#pragma once

#include <bitset>
#include <unordered_map>

#include "ir/Memory.h"

namespace unweave::analysis {

/// Some of the bytes of an array's element; which element is not known. Elements above the limit are folded.
using ByteSet = std::bitset<512>;

/// An object is named by the value that first points to it: a parameter, or the result of `local`, `shared` or `alloc`.
struct Target {
  ir::Value* object;
  ByteSet offsets;  ///< Where in an element the pointer may point.
  bool operator==(const Target&) const = default;
};

/// Where a pointer may point. It is empty for null, for a function and for a value that is no pointer.
struct PointsToSet {
  std::vector<Target> targets;
  bool isUnknown = false;  ///< It may also point anywhere else.

  /// The object, if there is exactly one.
  ir::Value* single() const { return targets.size() == 1 && !isUnknown ? targets[0].object : nullptr; }
  bool contains(const ir::Value* object) const;
};

/// Which objects each pointer of a function may point into, through branches, loops, memory, tapes and integers.
/// It knows only the values that existed when it was made.
class PointsTo {
 public:
  explicit PointsTo(const ir::Function& function);

  const PointsToSet& of(const ir::Value* pointer) const;

  /// The size of the elements in which a ByteSet describes an object.
  unsigned periodOf(const ir::Value* object) const;
  /// The bytes of an element that `size` bytes from the target cover.
  ByteSet bytesAt(const Target& target, uint64_t size) const;
  /// The bytes of an element of a parameter's buffer that are declared with this type.
  ByteSet declared(const ir::Value* object, ir::Type type) const;

  /// Whether two effects, or two accesses, may touch the same byte. Parameters without `noAlias` may overlap.
  bool mayOverlap(const ir::MemoryEffect& a, const ir::MemoryEffect& b) const;
  bool mayOverlap(const ir::Op& a, const ir::Op& b) const { return mayOverlap(effectOf(a), effectOf(b)); }

 private:
  class Solver;

  const ir::Function* function_;
  std::unordered_map<const ir::Value*, PointsToSet> pointers_;
};

/// The launch whose kernel holds an operation, or null on the host and in an outlined kernel.
ir::Op* launchAround(const ir::Op& op);

inline bool isLocal(const ir::Value* object) { return object->definedBy(ir::Opcode::Local) != nullptr; }
inline bool isShared(const ir::Value* object) { return object->definedBy(ir::Opcode::Shared) != nullptr; }
inline bool isGlobal(const ir::Value* object) { return !isLocal(object) && !isShared(object); }

}  // namespace unweave::analysis
