#pragma once

#include "tools/PrivateCall.h"
#include "tools/gradcheck/Space.h"

namespace unweave::tools::gradcheck {

/// A call, or its twin in double precision, as a function from one vector to another. Every run is on copies.
class FlatFunction {
 public:
  /// The spaces must outlive it. The call has the same IR parameters as theirs, but may call them otherwise.
  FlatFunction(driver::Call call, ir::Type precision, const Space& inputs, const Space& outputs);

  const driver::Call& call() const { return call_; }
  /// Its narrowest float.
  ir::Type precision() const { return precision_; }
  const Space& inputs() const { return inputs_; }
  const Space& outputs() const { return outputs_; }

  /// Ready to run at a point.
  PrivateCall at(const Numbers& point) const;
  PrivateCall run(const Numbers& point, driver::Backend backend) const;

  Numbers values(const Numbers& point) const { return outputs_.contentsOf(run(point, call_.backend()).call); }
  Numbers tangent(const Numbers& point, const Numbers& direction) const;
  Numbers gradient(const Numbers& point, const Numbers& cotangent) const;

  /// A new array like a buffer of the call, whose only contents are these floats.
  Array arrayLike(const Variable& buffer, std::span<const double> numbers) const;

 private:
  const driver::Parameter& leafOf(const Variable& variable) const;
  const ir::Layout& layoutOf(const Variable& buffer) const;
  driver::Shadows seedsFrom(driver::Seeds::Kind kind, const Space& space, const Numbers& vector) const;
  Numbers vectorFrom(const Space& space, const driver::Shadows& results) const;

  driver::Call call_;
  ir::Type precision_;
  const Space& inputs_;
  const Space& outputs_;
};

}  // namespace unweave::tools::gradcheck
