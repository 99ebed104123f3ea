#include "transform/finish/Outline.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/memory/Distinct.h"
#include "ir/Clone.h"
#include "ir/Memory.h"

namespace unweave::transform {
namespace {

using namespace ir;
using analysis::PointsTo;
using analysis::PointsToSet;
using analysis::Target;

template <class T>
void addOnce(std::vector<T>& list, T item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

/// How one launch uses the objects of the host.
class Footprint {
 public:
  Footprint(const Region& region, const PointsTo& pointsTo) : pointsTo_(pointsTo) {
    walk(region, [&](const Op& op) {
      for (const MemoryEffect& effect : memoryEffectsOf(op)) {
        if (effect.writes) noteWrite(pointsTo.of(effect.pointer));
        if (!effect.reads || op.numResults() == 0) continue;
        for (const Target& target : pointsTo.of(op.result()).targets)
          if (!region.defines(target.object)) addOnce(links_, {effect.pointer, target.object});
      }
    });
  }

  /// The objects that pointers in memory lead to.
  Values reachedThroughMemory() const {
    Values objects;
    for (const Link& link : links_) addOnce(objects, link.object);
    return objects;
  }

  BufferInfo describe(const Value* pointer, const Values& arguments) const {
    BufferInfo buffer{.layout = layoutOf(pointer)};
    buffer.noAlias = std::ranges::none_of(arguments, [&](const Value* other) {
      return other != pointer && other->type() == Type::Ptr && mayShareMemory(pointer, other) &&
             (isWritten(pointer) || isWritten(other)) &&
             !(links_.empty() && analysis::areDistinct(pointer, other, pointsTo_));
    });
    for (const Link& link : links_)
      if (mayShareMemory(pointer, link.address))
        addOnce(buffer.pointsInto,
                static_cast<unsigned>(std::ranges::find(arguments, link.object) - arguments.begin()));
    return buffer;
  }

 private:
  void noteWrite(const PointsToSet& address) {
    writesAnywhere_ |= address.isUnknown;
    for (const Target& target : address.targets) written_.insert(target.object);
  }

  /// What is loaded from `address` may point into `object`.
  struct Link {
    Value* address;
    Value* object;
    bool operator==(const Link&) const = default;
  };

  Layout layoutOf(const Value* pointer) const {
    const Value* object = pointsTo_.of(pointer).single();
    if (!object) return {};
    if (object->isArgument()) {
      const Layout& declared = object->region()->function().buffer(object->index()).layout;
      return object == pointer ? declared : Layout{declared.size, {}};
    }
    return {static_cast<uint64_t>(std::max<int64_t>(object->op()->attributes.stride, 1)), {}};
  }

  bool mayShareMemory(const Value* a, const Value* b) const {
    return analysis::mayShareObject(pointsTo_.of(a), pointsTo_.of(b));
  }

  bool isWritten(const Value* pointer) const {
    const PointsToSet& pointsTo = pointsTo_.of(pointer);
    return writesAnywhere_ || pointsTo.isUnknown || std::ranges::any_of(pointsTo.targets, [&](const Target& target) {
             return written_.contains(target.object);
           });
  }

  const PointsTo& pointsTo_;
  std::unordered_set<const Value*> written_;
  bool writesAnywhere_ = false;
  std::vector<Link> links_;
};

/// A pointer that the host computed is named after the object that it points into.
std::string nameOf(const Value* value, const PointsTo& pointsTo) {
  const Value* object = value->type() == Type::Ptr ? pointsTo.of(value).single() : nullptr;
  return (object ? object : value)->name;
}

}  // namespace

OutlinedKernel outline(const Op& launch, const PointsTo& pointsTo) {
  Footprint footprint(launch.region(), pointsTo);
  Values arguments = freeValues(launch.region());
  for (Value* object : footprint.reachedThroughMemory()) addOnce(arguments, object);

  const std::string& name = launch.attributes.text.empty() ? launch.function().name : launch.attributes.text;
  auto kernel = std::make_unique<Function>(Function::Kind::Kernel, name);
  kernel->location = launch.location ? launch.location : launch.function().location;
  Cloner cloner(*kernel);
  for (const Value* argument : arguments) {
    BufferInfo buffer = argument->type() == Type::Ptr ? footprint.describe(argument, arguments) : BufferInfo{};
    cloner.map(argument, kernel->addParameter(argument->type(), nameOf(argument, pointsTo), std::move(buffer)));
  }
  cloner.inlineRegion(launch.region(), Builder::atEnd(kernel->body()));
  return {std::move(kernel), std::move(arguments)};
}

void specializeKernel(Function& kernel, const KernelVariant& variant) {
  kernel.blockShape = variant.block;
  for (Op* op : collect(kernel.body(), Opcode::BlockDim))
    op->replaceWith({kernel.integer(Type::I32, variant.block[op->attributes.axis])});
  for (Op* op : collect(kernel.body(), Opcode::ThreadIdx))
    if (variant.block[op->attributes.axis] == 1) op->replaceWith({kernel.integer(Type::I32, 0)});
  for (auto [index, value] : variant.flags) kernel.parameter(index)->replaceUsesWith(kernel.boolean(value));
}

}  // namespace unweave::transform
