// As under nvcc, a source is compiled twice: for the host, and with __CUDA_ARCH__ defined for the device.
#pragma once

#include <functional>

#include "frontend/host/HostCode.h"
#include "frontend/parse/Parse.h"

namespace clang {
class FunctionDecl;
}

namespace unweave::frontend {

/// Clang's unoptimised code for a function of the host's tree, and for what that reaches. A parameter that is a const
/// reference to plain data is described as that data.
HostCode generateHost(const Ast& host, const clang::FunctionDecl& function, const std::string& name);

/// Finds in the device's tree what a declaration of the host's stands for. Refuses one about which the two disagree.
class DeviceSide {
 public:
  using LowerKernel = std::function<Entry(const clang::FunctionDecl& kernel, const std::string& name)>;

  DeviceSide(const Ast& device, LowerKernel lowerKernel) : device_(device), lowerKernel_(std::move(lowerKernel)) {}

  /// `parameters` are what the host passes.
  const Entry& kernel(const clang::Decl& onHost, const std::vector<SourceType>& parameters, ir::Location use);
  Program variable(const clang::Decl& onHost, ir::Location use) const;

 private:
  const Ast& device_;
  LowerKernel lowerKernel_;
  std::map<const clang::Decl*, Entry> kernels_;
};

}  // namespace unweave::frontend
