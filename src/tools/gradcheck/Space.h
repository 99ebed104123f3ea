#pragma once

#include <random>

#include "driver/arguments/Call.h"

namespace unweave::tools::gradcheck {

using Numbers = std::vector<double>;
using Random = std::mt19937_64;

/// The floats of a buffer, in the order of its elements and then of their fields.
Numbers readFloats(const runtime::Buffer& buffer, const ir::Layout& layout);
void writeFloats(const runtime::Buffer& buffer, const ir::Layout& layout, std::span<const double> numbers);
/// Those of a number, or of an array of any type.
Numbers floatsOf(const Value& value);

/// A quantile of the sizes of the numbers that are finite and not zero; 0 if there are none.
double typicalSize(std::span<const double> numbers, double quantile = 0.5);
/// From 0.5 to 1, with either sign, so that no element counts for much less than another.
double randomWeight(Random& random);
/// Such as "float32".
std::string precisionName(ir::Type type);

/// A float scalar or a buffer that holds floats, and its place in a vector.
struct Variable {
  unsigned index;                 ///< Among the parameters of the entry's IR function.
  const driver::Parameter* leaf;  ///< The first of its names under which it holds floats.
  ir::Layout layout;              ///< Of a scalar too.
  size_t begin = 0;
  size_t count = 0;

  std::span<double> in(Numbers& vector) const { return std::span(vector).subspan(begin, count); }
  std::span<const double> in(const Numbers& vector) const { return std::span(vector).subspan(begin, count); }
};

/// The floats of some of a call's arguments, laid end to end as one vector.
class Space {
 public:
  /// The call must outlive it.
  Space(const driver::Call& call, const autodiff::Parameters& indices);

  const std::vector<Variable>& variables() const { return variables_; }
  const Variable* find(unsigned index) const;
  autodiff::Parameters indices() const;
  size_t size() const { return size_; }

  /// What the arguments of this call, or of a copy of it, hold now.
  Numbers contentsOf(const driver::Call& call) const;
  /// To what the arguments' own types can hold.
  void round(Numbers& vector) const;
  /// For each element, the typical size of its variable.
  Numbers typicalSizes(const Numbers& vector) const;
  /// Such as "x[3, 17]" or "particles[2].mass".
  std::string describe(size_t position) const;

 private:
  const driver::Call& call_;
  std::vector<Variable> variables_;
  size_t size_ = 0;
};

}  // namespace unweave::tools::gradcheck
