#pragma once

#include "analysis/Origins.h"
#include "autodiff/Autodiff.h"
#include "autodiff/Scheduling.h"

namespace unweave::autodiff {

/// The type of a value's derivative. An integer has one when it carries the bits of a float or a double.
constexpr ir::Type derivativeType(ir::Type type) { return bitWidth(type) == 64 ? ir::Type::F64 : ir::Type::F32; }

/// Which values and which bytes of memory depend on the inputs.
class Activity {
 public:
  /// Refuses the function if an output depends on an input in a way that has no derivative.
  Activity(const ir::Function& function, const Request& request, const analysis::Origins& origins,
           const Scheduling& scheduling);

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
    enum class Cause : uint8_t { None, Bits, Width, AtomicResult, AtomicUpdate, Handover };
    Cause cause = Cause::None;
    ir::Location location;
    explicit operator bool() const { return cause != Cause::None; }
  };

  /// An integer from memory that is carved into floats and integers is only Possibly a float. Its derivative moves with
  /// it in case it is one, but arithmetic on it is taken to show that it is not.
  enum class Level : uint8_t { Inactive, Possibly, Active };

  struct ValueState {
    Level level = Level::Inactive;
    Loss loss;
  };

  struct ObjectState {
    std::array<analysis::ByteSet, std::size(ir::kFloatTypes)> active, possibly;  ///< By type.
    analysis::ByteSet lost;
    Loss loss;

    analysis::ByteSet all() const;
  };

  const analysis::Origins& origins_;
  std::unordered_map<const ir::Value*, ValueState> values_;
  std::unordered_map<const ir::Value*, ObjectState> objects_;
};

}  // namespace unweave::autodiff
