#pragma once

#include "cuda/launchers/SourceFile.h"
#include "cuda/launchers/TypeDeclarations.h"

namespace unweave::cuda {

enum class Derivatives : uint8_t { None, Tangents, Gradients };

/// The parameters that the launchers of one file take, and what they check of them.
class Convention {
 public:
  /// `counted` are the buffers whose sizes are needed. The source's structs and globals are declared in `types`.
  Convention(const Subject& subject, Derivatives kind, const Indices& counted, Names& fileNames, Writer& types);

  /// The source's parameters stand between the stream and the derivatives.
  std::vector<std::string> parameters(bool withDerivatives) const;
  /// Returns from the launcher if the block's shape or the buffers are not as the file assumes.
  void writeChecks(bool withDerivatives, Helpers& helpers, Writer& out) const;
  void writeReturnIfEmpty(Writer& out, const std::function<void()>& writeFirst = {}) const;
  /// A sentence on each derivative and each count.
  std::vector<std::string> explanations() const;

  /// Binds each parameter of a program by its role. `residuals` are by number.
  Launcher launcher(const std::string& name, const Program& program, const std::vector<Binding>& residuals = {}) const;
  const Binding& binding(unsigned index) const { return bindings_[index]; }
  /// The whole that a derivative is part of.
  const Binding& derivativeOf(unsigned index) const { return derivatives_[derivativeAt_.at(index).first].whole; }
  Names& names() { return names_; }
  const std::string& stream() const { return stream_; }

 private:
  struct Leaf {
    size_t parameter;
    std::string path;
  };
  struct Derivative {
    Binding whole;
    std::string of;
    bool isInput, isOutput;
  };

  void addSourceParameters(Declarations& declarations);
  void addLaunchShape();
  void addDerivative(unsigned index);
  Binding addressOfDerivative(unsigned index) const;
  bool isBuffer(unsigned index) const { return subject_.entry.parameter(index)->type() == ir::Type::Ptr; }
  std::string explain(const Derivative& derivative) const;

  const Subject& subject_;
  Derivatives kind_;
  Names names_;
  std::string grid_, block_, sharedBytes_, stream_;
  std::vector<std::pair<ElementRef, std::string>> sources_;
  std::map<unsigned, Leaf> leaves_;
  std::vector<Binding> bindings_;
  std::vector<Derivative> derivatives_;
  std::map<unsigned, std::pair<size_t, std::string>> derivativeAt_;  ///< Which derivative, and which member of it.
  std::vector<std::pair<std::string, unsigned>> counts_;
};

}  // namespace unweave::cuda
