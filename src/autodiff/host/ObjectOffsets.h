// A backward function keeps several states of a buffer, so it cannot work with addresses. It sees the program's memory
// as a fixed set of numbered objects, and each pointer of the host as a place: an object, and an offset into it.
#pragma once

#include <set>

#include "analysis/memory/PointsTo.h"
#include "ir/Clone.h"

namespace unweave::autodiff {

using Objects = std::set<unsigned>;

inline Objects& operator|=(Objects& a, const Objects& b) {
  a.insert(b.begin(), b.end());
  return a;
}
inline Objects operator|(Objects a, const Objects& b) { return a |= b; }
Objects operator&(Objects a, const Objects& b);
Objects operator-(Objects a, const Objects& b);

struct ObjectOffset {
  Objects candidates;
  bool mayBeNull = false;
  ir::Value* which = nullptr;   ///< An i32: the number of the object, or -1 for none.
  ir::Value* offset = nullptr;  ///< An i64, in bytes.

  bool isFixed() const { return candidates.size() == 1 && !mayBeNull; }
  /// The same place, as a copy of the function sees it.
  ObjectOffset in(const ir::Cloner& copy) const { return {candidates, mayBeNull, copy[which], copy[offset]}; }
  /// Emits what `of` gives for the object, or zero for none.
  ir::Value* choose(const ir::Builder& at, ir::Type type, const std::function<ir::Value*(unsigned)>& of) const;
};

class ObjectOffsets {
 public:
  /// Computes a place beside each pointer of the host, and has comparisons and conversions of pointers use those.
  ObjectOffsets(ir::Function& function, const analysis::PointsTo& pointsTo);

  ObjectOffset of(ir::Value* pointer) const;
  /// What a pointer, of the host or of a kernel, may lead to.
  Objects reachedBy(const ir::Value* pointer) const;
  /// Whether a launch's pointers lead to different objects, although their places do not show that.
  bool isRestricted(const ir::Op& launch) const { return restricted_.contains(&launch); }

  /// The parameter or the allocation that each object stands for. An allocation has as many as can be in use at once.
  const ir::Values& pointsTo() const { return objects_; }
  /// Whether the program looks at the numbers in its addresses, so that a copy of an argument must be aligned as it is.
  bool seesAddresses() const { return seesAddresses_; }

 private:
  void visit(const ir::Region& region);
  void visit(ir::Op& op);
  void visitIf(ir::Op& branch);
  void visitLoop(ir::Op& loop);
  void visitLaunch(const ir::Op& launch);
  ObjectOffset define(ir::Op& op);
  ObjectOffset chooseUnused(ir::Op& allocation) const;
  ObjectOffset merge(ir::Value* pointer, const std::function<ir::Value*(ir::Value* ObjectOffset::*)>& mergeField) const;
  ir::Values carriedHolders(const ir::Op& allocation) const;
  ir::Value* addressOf(const ir::Builder& at, const ObjectOffset& place) const;

  ir::Function& function_;
  const analysis::PointsTo& pointsTo_;
  ir::Values objects_;
  std::unordered_map<const ir::Value*, ObjectOffset> offsets_;
  std::set<const ir::Op*> restricted_;
  bool seesAddresses_;
};

/// The pointer's address modulo the alignment of an allocation, as an i64.
ir::Value* emitSkew(const ir::Builder& at, ir::Value* pointer);

constexpr int kAllocationAlignment = 256;

}  // namespace unweave::autodiff
