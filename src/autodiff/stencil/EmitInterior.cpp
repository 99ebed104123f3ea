// The kernel has one path for the threads whose neighbours are all in the box, where they share loads and work, and
// one for the rim:
//
//   if x is deep in the box        { p[x] += f(x - 1) + g(x) + h(x + 1) }
//   else if x is in reach of it    { if x - 1 is in the box { sum += f(x - 1) } ...; if any was { p[x] += sum } }
#include "autodiff/stencil/EmitInterior.h"

#include <algorithm>

#include "autodiff/stencil/Regroup.h"

namespace unweave::autodiff::stencil {

using namespace ir;
using enum Opcode;

namespace {

class GatheringEmitter {
 public:
  GatheringEmitter(const Builder& top, const std::vector<Axis>& axes, const Stencil& stencil, const Box& box)
      : stencil_(stencil), box_(box), thread_(emitThread(top, axes)), numbering_(thread_) {
    // The thread's own work comes first, and gives the shared values their plainest form and their names.
    for (const auto& source : stencil.handovers)
      sources_.insert(source.first == Offset(axes.size()) ? sources_.begin() : sources_.end(), &source);
    for (const auto* source : sources_) findHomes(top, source->first, source->second);
  }

  const Region& emit(const Builder& top) {
    auto [least, most] = stencil_.reach();
    Op& depth = top.createIf(box_.emitContains(top, thread_, most, least));
    emitPath(Builder::atEnd(depth.region(0)), false);
    Builder outside = Builder::atEnd(depth.region(1));
    outside.ifThen(box_.emitContains(outside, thread_, least, most), [&](const Builder& rim) { emitPath(rim, true); });
    return depth.region(0);
  }

 private:
  /// An address that a thread adds to.
  struct Home {
    Value* address;
    const Op* model;  ///< The first addition that goes there.
  };

  /// For each home, the sum so far and whether it has any term.
  using Sums = Values;

  static Values emitThread(const Builder& top, const std::vector<Axis>& axes) {
    Values thread;
    for (const Axis& axis : axes) thread.push_back(axis.emitCoordinate(top));
    return thread;
  }

  /// Copies code as the thread would run it from which this one is at `offset`.
  Cloner clonerFor(const Builder& at, const Offset& offset) {
    Cloner values(at.function());
    for (unsigned axis = 0; axis < offset.size(); ++axis)
      values.map(stencil_.thread[axis], numbering_.emit(at, {axis, -offset[axis]}));
    return values;
  }

  void findHomes(const Builder& top, const Offset& offset, const Handover& handover) {
    Cloner values = clonerFor(top, offset);
    for (const Op* addition : handover.additions) {
      auto steps = analysis::arithmeticOf(addition->operand(0), stencil_.interior);
      for (const Op* op : *steps) values.map(op->result(), numbering_.intern(values.clone(*op, top)));
      Value* address = values[addition->operand(0)];
      auto home = std::ranges::find_if(homes_, [&](const Home& known) {
        return known.address == address && known.model->result()->type() == addition->result()->type();
      });
      homeOf_[addition] = home - homes_.begin();
      if (home == homes_.end()) homes_.push_back({address, addition});
    }
  }

  void emitPath(const Builder& at, bool isRim) {
    Sums sums;
    for (const Home& home : homes_)
      sums.insert(sums.end(), {at.number(home.model->result()->type(), -0.0), at.boolean(false)});
    sums = numbering_.inBranch([&] {
      for (const auto* source : sources_) {
        const auto& [offset, handover] = *source;
        auto take = [&](const Builder& inside) {
          Cloner values = clonerFor(inside, offset);
          return copy(stencil_.interior, inside, handover.slice, values, sums);
        };
        auto skip = [&](const Builder&) { return sums; };
        sums = isRim ? branch(at, box_.emitContains(at, thread_, offset, offset), take, skip) : take(at);
      }
      return sums;
    });
    for (size_t i = 0; i < homes_.size(); ++i)
      addToHome(at, homes_[i], addBeforeMultiplying(at, sums[2 * i]), sums[2 * i + 1]);
  }

  static void addToHome(const Builder& at, const Home& home, Value* sum, Value* hasTerm) {
    Builder adding = hasTerm->is(1) ? at : Builder::atEnd(at.createIf(hasTerm).region(0));
    Attributes attributes = home.model->attributes;
    attributes.flags |= flag::Gathered;
    adding.at(home.model->location).create(AtomicAdd, {home.address, sum, at.boolean(true)}, {sum->type()}, attributes);
  }

  Values branch(const Builder& at, Value* condition, const Builder::Branch& ifTrue, const Builder::Branch& ifFalse) {
    auto scoped = [&](const Builder::Branch& side) {
      return [&](const Builder& inside) { return numbering_.inBranch([&] { return side(inside); }); };
    };
    return at.ifElse(condition, scoped(ifTrue), scoped(ifFalse));
  }

  Sums copy(const Region& region, const Builder& where, const analysis::Slice& slice, Cloner& values, Sums sums) {
    for (const Op* op : region.ops()) {
      if (!slice.contains(*op)) continue;
      Builder at = where.at(op->location);
      if (op->is(If)) {
        sums = copyBranch(*op, at, slice, values, sums);
      } else if (auto home = homeOf_.find(op); home != homeOf_.end()) {
        Value*& sum = sums[2 * home->second];
        sum =
            numbering_.intern(*at.emit(FAdd, {values[op->operand(1)], sum}, flag::Contract | flag::Reassociate)->op());
        sums[2 * home->second + 1] = at.boolean(true);
      } else if (op->is(AtomicExchange)) {
        values.map(op->result(), numbering_.intern(*at.load(op->result()->type(), values[op->operand(0)])->op()));
      } else if (Op& twin = values.clone(*op, at); !op->stores()) {
        values.map(op->result(), numbering_.intern(twin));
      }
    }
    return sums;
  }

  Sums copyBranch(const Op& original, const Builder& at, const analysis::Slice& slice, Cloner& values,
                  const Sums& sums) {
    Values needed = original.results();
    std::erase_if(needed, [&](const Value* result) { return !slice.contains(result); });
    auto side = [&](unsigned index) {
      return [&, index](const Builder& inside) {
        const Region& region = original.region(index);
        Values yielded = copy(region, inside, slice, values, sums);
        for (const Value* result : needed) yielded.push_back(values[region.yield().operand(result->index())]);
        return yielded;
      };
    };
    Values results = branch(at, values[original.operand(0)], side(0), side(1));
    for (size_t i = 0; i < needed.size(); ++i) values.map(needed[i], results[sums.size() + i]);
    results.resize(sums.size());
    return results;
  }

  const Stencil& stencil_;
  const Box& box_;
  Values thread_;
  ValueNumbering numbering_;
  std::vector<const std::pair<const Offset, Handover>*> sources_;
  std::vector<Home> homes_;
  std::unordered_map<const Op*, size_t> homeOf_;
};

}  // namespace

std::pair<Offset, Offset> Stencil::reach() const {
  Offset least(thread.size()), most = least;
  for (const auto& [offset, handover] : handovers) {
    std::ranges::transform(least, offset, least.begin(), std::ranges::min);
    std::ranges::transform(most, offset, most.begin(), std::ranges::max);
  }
  return {least, most};
}

const Region& emitInterior(const Region& kernel, const std::vector<Axis>& axes, const Stencil& stencil,
                           const Box& box) {
  Builder top = Builder::atEnd(kernel).at(kernel.parentOp()->location);
  return GatheringEmitter(top, axes, stencil, box).emit(top);
}

}  // namespace unweave::autodiff::stencil
