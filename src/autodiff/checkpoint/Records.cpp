#include "autodiff/checkpoint/Records.h"

#include <algorithm>

#include "analysis/control/TripCount.h"
#include "ir/Expr.h"

namespace unweave::autodiff::checkpoint {

using namespace ir;

namespace {

constexpr int64_t kTooMany = kBytesPerLoop + 1;

int64_t recordBytes(const TapedLoop& taped, unsigned mostTrips) {
  int64_t bytes = 0;
  for (const Value* value : taped.record()) bytes += byteSize(value->type());
  for (const TapedLoop& inner : taped.inner) bytes += recordBytes(inner, mostTrips);
  return std::min(bytes * analysis::tripBound(*taped.loop, mostTrips).value_or(kTooMany), kTooMany);
}

/// The iterations of the loops around this one: which the replay is in, which the sweep is in, and how many there are.
struct Iterations {
  Value* replayed;
  Value* swept;
  unsigned count;
};

void keep(const TapedLoop& taped, const IterationCopy& run, const Storage& storage, const Iterations& outer) {
  unsigned trips = std::max(*analysis::tripBound(*taped.loop, kBytesPerLoop), 1u);
  Op& loop = *run[taped.loop];
  Builder before(loop), end = Builder::atEnd(loop.region()), turn = Builder::atStart(taped.mirror.turn().region(0));
  Carried written = addCarried(loop, Expr(before, outer.replayed) * trips);
  written.argument()->name = "record";
  written.setNext(Expr(end, written.argument()) + 1);
  Expr first = Expr(turn, outer.swept) * trips;
  Iterations own{written.argument(), first + first.with(turn.resize(taped.mirror.iteration(), Type::I32, true)),
                 outer.count * trips};

  Values record;
  for (const Value* value : taped.record()) {
    Column column(storage, value->type(), own.count, value->name);
    column.store(end, own.replayed, run[taped.pushed(value)]);
    record.push_back(column.load(turn, own.swept));
  }
  if (taped.pop) taped.pop->replaceWith(record);
  for (const TapedLoop& inner : taped.inner) keep(inner, run, storage, own);
}

}  // namespace

bool recordsFit(const TapedLoop& taped, unsigned mostTrips) { return recordBytes(taped, mostTrips) < kTooMany; }

void keepRecords(const TapedLoop& taped, const IterationCopy& run, const Storage& storage) {
  Value* first = taped.loop->function().integer(Type::I32, 0);
  keep(taped, run, storage, {first, first, 1});
}

}  // namespace unweave::autodiff::checkpoint
