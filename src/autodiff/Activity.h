#pragma once

#include "analysis/memory/PointsTo.h"
#include "autodiff/Autodiff.h"
#include "autodiff/Nondeterminism.h"
#include "autodiff/bits/Steps.h"

namespace unweave::autodiff {

/// The type of a value's derivative. An integer has one when it carries the bits of a float or a double.
constexpr ir::Type derivativeType(ir::Type type) { return bitWidth(type) == 64 ? ir::Type::F64 : ir::Type::F32; }

/// Which values and which bytes of memory depend on the inputs.
class Activity {
 public:
  /// Refuses the function if an output depends on an input in a way that has no derivative.
  Activity(const ir::Function& function, const Request& request, const analysis::PointsTo& pointsTo,
           const Nondeterminism& nondeterminism);

  bool isActive(const ir::Value* value) const;
  /// Whether a load, a store or an atomic may touch active bytes.
  bool touchesActive(const ir::Op& access) const;
  bool holdsActive(const ir::Value* object) const;
  /// Where active floats may lie in an element of any of these objects. The fields may overlap.
  ir::Layout activeLayout(const ir::Values& objects) const;

 private:
  class Solver;

  /// Where a dependence on an input lost its derivative.
  struct Loss {
    enum class Cause : uint8_t { None, Bits, Steps, Width, AtomicResult, AtomicUpdate, Handover, NoRule };
    Cause cause = Cause::None;
    ir::Location location;
    explicit operator bool() const { return cause != Cause::None; }
  };

  /// What a float is, or the float whose bits an integer holds unchanged.
  enum class Level : uint8_t {
    Inactive,
    Stepped,   ///< It depends on an input through a rounding, and has slope 0.
    Possibly,  ///< An integer from an array that shares its memory with floats. A derivative moves with it in case.
    Active
  };

  struct ValueState {
    Level level = Level::Inactive;
    Loss loss;
    Steps steps;  ///< Of an integer, or of a float that has only been moved since it was one.
  };

  struct ObjectState {
    std::array<analysis::ByteSet, std::size(ir::kFloatTypes)> active, possibly;  ///< By type.
    analysis::ByteSet stepped, lost, withSteps;
    Loss loss;
    Steps steps;

    /// Returns whether that added anything.
    bool merge(const ObjectState& other);
    analysis::ByteSet all() const;
  };

  const analysis::PointsTo& pointsTo_;
  std::unordered_map<const ir::Value*, ValueState> values_;
  std::unordered_map<const ir::Value*, ObjectState> objects_;
};

}  // namespace unweave::autodiff
