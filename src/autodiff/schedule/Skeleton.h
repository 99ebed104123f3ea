#pragma once

#include "analysis/control/Slice.h"
#include "ir/Clone.h"

namespace unweave::autodiff::schedule {

/// The part of a kernel that decides where and when some of its accesses happen.
class Skeleton {
 public:
  Skeleton(const ir::Op& launch, std::vector<ir::Op*> accesses);

  /// Its operations, among them the accesses, that are neither pure nor branches.
  std::vector<ir::Op*> effects() const;
  /// Whether something in it needs the result of an operation.
  bool needs(const ir::Op& op) const;

  /// Is given each access, and a builder and the address in its place.
  using Visitor = std::function<void(const ir::Op& access, const ir::Builder& at, ir::Value* address)>;
  /// Emits a launch of the same shape that runs only this part.
  ir::Op& emit(const ir::Builder& host, const Visitor& visit) const;

 private:
  void copy(const ir::Region& region, const ir::Builder& at, ir::Cloner& values, const Visitor& visit) const;

  const ir::Op& launch_;
  std::vector<ir::Op*> accesses_;
  analysis::Slice slice_;
};

/// Changes one of the six sizes of a launch. Its kernel goes on seeing the old one in blockDim or gridDim.
void resizeLaunch(ir::Op& launch, unsigned operand, ir::Value* size);

}  // namespace unweave::autodiff::schedule
