#pragma once

#include "analysis/index/IndexExpr.h"

namespace unweave::autodiff {

/// Where in its object an access begins when every index that varies is zero.
struct Offset {
  analysis::IndexExpr sizes;  ///< Multiples of products of the launch's sizes,
  int64_t bytes = 0;          ///< and a constant.
  int64_t stride = 0;         ///< It divides every distance from there. 0 if nothing varies.
  bool runsBackward = false;
};

/// An access such as `labels[n + i]` has both the offset of `labels` and that of `labels[n]`.
struct Start {
  Offset array, element;
};

class Offsets {
 public:
  Offsets();

  /// One for each way in which the pointer may have been made. None if there are many, or it came from memory.
  std::vector<Start> of(const ir::Value* pointer);

 private:
  bool follow(const ir::Value* pointer, std::vector<Start>& starts, std::set<const ir::Value*>& path);
  /// Adds the index times a fixed term.
  void add(Offset& offset, ir::Value* index, const analysis::Term& scale);
  /// Whether it is the same in all threads and iterations.
  bool isSize(const ir::Value* value);

  std::unordered_map<const ir::Value*, bool> sizes_;
  analysis::Indices affine_;    ///< Its sizes are atoms,
  analysis::Indices expanded_;  ///< which this opens up.
  unsigned budget_ = 0;
};

}  // namespace unweave::autodiff
