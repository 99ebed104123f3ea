#pragma once

#include <unordered_set>

#include "autodiff/Activity.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

/// A shadow is memory with its primal's layout that holds derivatives. A pointer that may lead to a shadowed object has
/// a shadow pointer, which is selected, carried and stored along with it. While it leads to an object without a shadow,
/// the shadow pointer equals the pointer itself.
class Shadows {
 public:
  /// The objects in `wanted` get shadows even if nothing in them is active.
  Shadows(const ir::Function& function, const analysis::PointsTo& pointsTo, const Activity& activity,
          const ir::Values& wanted = {});

  bool isShadowed(const ir::Value* object) const { return objects_.contains(object); }
  bool holdsPointers(const ir::Value* object) const { return holdingPointers_.contains(object); }
  bool mayBeShadowed(const ir::Value* pointer) const;
  bool isAlwaysShadowed(const ir::Value* pointer) const;

  /// Says where a parameter's shadow is. Each shadowed parameter needs this before emitPointers.
  void set(const ir::Value* parameter, ir::Value* shadow) { pointers_[parameter] = shadow; }
  /// Declares the shadows of a region's own storage, and computes every shadow pointer beside its primal.
  void emitPointers(const ir::Region& region);

  ir::Value* of(ir::Value* pointer) const;

  /// Whether `pointer` leads to an object with a shadow.
  ir::Value* emitHasShadow(const ir::Builder& at, ir::Value* pointer) const;
  /// A builder for code that is to run only while `pointer` has a real shadow.
  ir::Builder whereShadowed(const ir::Builder& at, ir::Value* pointer) const;
  /// The value that `read` gives there, and zero elsewhere.
  ir::Value* readWhereShadowed(const ir::Builder& at, ir::Value* pointer,
                               const std::function<ir::Value*(const ir::Builder&)>& read) const;

 private:
  ir::Values objectsReachedBy(const ir::Op& access) const;
  bool movesShadowedPointer(const ir::Op& access) const;
  void emitFor(ir::Op& op);
  void emitForControl(ir::Op& op);
  ir::Value* emitForPointer(ir::Op& op);

  const analysis::PointsTo& pointsTo_;
  std::unordered_set<const ir::Value*> objects_, holdingPointers_;
  std::unordered_map<const ir::Value*, ir::Value*> pointers_;
};

/// Loads, stores or atomically updates a `stored` in a shadow. Where that is a half, the operand and the result, which
/// is null for a store, are floats.
ir::Value* accessShadow(const ir::Builder& at, ir::Opcode opcode, ir::Values operands, ir::Type stored,
                        ir::Attributes attributes = {});
/// What a shadow holds in place of an active value.
constexpr ir::Type shadowType(ir::Type type) { return isHalf(type) ? type : derivativeType(type); }

/// The address that is to `other` what `address` is to `buffer`, if `other` is `scale` times as large.
ir::Value* rebase(const ir::Builder& at, ir::Value* address, ir::Value* buffer, ir::Value* other, int64_t scale = 1);

/// What the derivative of a value or an array is called.
inline std::string derivativeName(const ir::Value* primal) { return primal->name.empty() ? "" : "d_" + primal->name; }

}  // namespace unweave::autodiff
