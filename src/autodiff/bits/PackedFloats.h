#pragma once

#include <set>
#include <unordered_set>

#include "analysis/memory/PointsTo.h"
#include "autodiff/bits/Carving.h"
#include "autodiff/bits/Provenance.h"

namespace unweave::autodiff {

/// A float's place in an integer. The high word of a double starts below the integer, at -32.
struct PackedFloat {
  ir::Type type;
  int first;

  int sign() const { return first + static_cast<int>(bitWidth(type)) - 1; }
  bool fills(ir::Type integer) const { return first == 0 && bitWidth(type) == bitWidth(integer); }
  auto operator<=>(const PackedFloat&) const = default;
};

/// The float whose magnitude a lane holds, perhaps rounded or in another format.
struct PackedSource {
  enum class Sign : uint8_t { Kept, Flipped, Replaced };

  ir::Value* root;
  PackedFloat lane;
  Sign sign;  ///< Flipped stands for one that is flipped in some threads.
};

/// Which floats each integer of a function may hold, through registers, shuffles and memory.
class PackedFloats {
 public:
  explicit PackedFloats(const ir::Function& function);

  /// Whether a value counts as an integer here. So does a float that is only moved, if it could be a packet of halves.
  bool isWord(const ir::Value* value) const { return isInteger(value->type()) || packets_.contains(value); }
  const Provenance& provenance() const { return provenance_; }
  std::optional<PackedSource> sourceOf(ir::Value* integer, PackedFloat lane) const;
  /// Whether it holds no float, or one that fills it and has only been moved, which Activity follows by itself.
  bool isPlain(const ir::Value* integer) const { return !intricate_.contains(integer); }
  /// Whether these are signs and exponents of floats and nothing else, and so change only in steps.
  bool isStepwise(BitRow row) const;
  /// The floats that a loaded integer is made of. None, if that is not certain.
  std::vector<PackedFloat> loadedBy(const ir::Op& load) const;
  /// The floats that a store of an integer is taken to write. None, if that is not certain.
  std::vector<PackedFloat> storedBy(const ir::Op& store) const;

 private:
  using LaneSet = std::set<PackedFloat>;

  const LaneSet& of(const ir::Value* integer) const;
  void visit(ir::Op& op);
  void visitPure(const ir::Op& op);
  void read(const ir::Op& load);
  bool seesFloats(const ir::Op& load, const ir::Value* object) const;
  void write(const ir::Op& store);
  void copy(const ir::Op& copy);
  void add(const ir::Value* integer, PackedFloat lane, bool isIntricate);
  void move(const ir::Value* from, const ir::Value* to, bool isIntricate = false);
  void hold(const ir::Value* object, ir::Type type, const analysis::ByteSet& bytes);
  analysis::ByteSet bytesOf(const analysis::Target& target, PackedFloat lane) const;

  analysis::PointsTo pointsTo_;
  Carving carving_;
  Provenance provenance_;
  std::unordered_set<const ir::Value*> packets_;
  std::unordered_map<const ir::Value*, LaneSet> lanes_;
  std::set<const ir::Value*> intricate_;
  std::map<std::pair<const ir::Value*, ir::Type>, analysis::ByteSet> floats_;  ///< By object and type.
  std::unordered_set<const ir::Op*> floatWrites_;
  bool changed_ = false;
};

}  // namespace unweave::autodiff
