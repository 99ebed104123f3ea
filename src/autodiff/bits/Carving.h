#pragma once

#include "analysis/memory/PointsTo.h"

namespace unweave::autodiff {

/// Tells apart the arrays of different types into which a program carves one object, or for which it uses it in turn.
class Carving {
 public:
  Carving(const ir::Function& function, const analysis::PointsTo& pointsTo);

  /// The writes to the object that a load, an atomic or a copy reads from. Null if that may be any of them.
  const std::vector<const ir::Op*>* writesSeenBy(const ir::Op& read, const ir::Value* object) const;
  bool isCarved(const ir::Value* object) const;

 private:
  std::unordered_map<const ir::Value*, std::unordered_map<const ir::Op*, std::vector<const ir::Op*>>> seen_;
};

/// Whether the object has no floats by its declaration: it is dynamic, an array of bytes, or a buffer of integers.
bool isRaw(const ir::Value* object);

}  // namespace unweave::autodiff
