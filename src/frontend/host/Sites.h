#pragma once

#include "frontend/Frontend.h"
#include "ir/Builder.h"

namespace unweave::frontend {

/// Puts kernels into a host function.
class LaunchSites {
 public:
  /// Copies a kernel's launch to where `builder` inserts, behind checks of the limits that are the kernel's own. There
  /// is an argument for each parameter of its function.
  void add(const Entry& kernel, const ir::Values& arguments, const ir::Builder& builder);

  /// Gives each allocation the size of the elements that kernels, or else the host, take it to hold.
  void inferStrides(ir::Function& host) const;

 private:
  /// The pointers that kernels were given, with the size of what each points to.
  std::vector<std::pair<const ir::Value*, int64_t>> pointers_;
  size_t operations_ = 0;
};

}  // namespace unweave::frontend
