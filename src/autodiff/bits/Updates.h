// Atomic maxima, minima and products, which have a derivative only once all of them are done.
#pragma once

#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

/// Atomics of one kind, on floats of one type, which are all that touches an object between two synchronisations.
struct Updates {
  ir::Value* object;
  ir::Type type;
  std::vector<ir::Op*> atomics;
};

/// The float that an atomic offers, whether as a float or as its bits. Null if it is no maximum, minimum or product.
ir::Value* offeredBy(const ir::Op& atomic);

// Each of these rewrites the atomics as sums of derivatives, in memory beside the object, and then gives each element
// its value with the derivative that follows from those sums. `bytes` is the size of the object.

void shareExtrema(ir::Op& launch, const Updates& updates, ir::Value* bytes);
void shareProducts(ir::Op& launch, const Updates& updates, ir::Value* bytes);
/// For shared memory. The atomics stand in branches before `barrier`.
void shareExtremaInBlock(ir::Op& barrier, const Updates& updates);

}  // namespace unweave::autodiff
