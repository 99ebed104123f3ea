#include "autodiff/shift/Contents.h"

#include <algorithm>

#include "analysis/control/Nesting.h"

namespace unweave::autodiff {

using namespace ir;
using enum Weight::Kind;

namespace {

Weight outside(const Region& region, const Weight& weight) {
  return weight.without([&](const Value* value) { return region.defines(value); });
}

}  // namespace

Contents::Fact Contents::factOf(Id id) const {
  auto found = facts_.find(id);
  return found == facts_.end() ? Fact{} : found->second;
}

Weight Contents::read(Id id) const {
  for (const auto& [other, fact] : facts_)
    if (fact.isWhole && sections_->covers(other, id)) return fact.weight;
  const Op& access = sections_->accessTo(id);
  bool isFilled =
      std::ranges::any_of(addresses_->of(access.operand(0)).targets, analysis::isGlobal, &analysis::Target::object);
  Weight weight = isFilled ? Plain : Unset;
  bool isPrivate = sections_->isPrivate(id);
  for (const Contents* left = this; left; left = isPrivate ? nullptr : left->bystanders_) {
    for (const auto& [other, fact] : left->facts_) {
      if (!sections_->mayOverlap(other, id)) continue;
      bool fits = byteSize(accessedType(sections_->accessTo(other))) == byteSize(accessedType(access));
      weight = either(weight, fits || fact.weight.isPlain() ? fact.weight : fact.weight.lost());
    }
  }
  if (isPrivate) return weight;
  return weight.without([&](Value* value) { return !lanes_->agreeOn(value, access); });
}

Weight Contents::read(const Op& access) const {
  Weight weight = Unset;
  for (Id id : sections_->of(access)) weight = either(weight, read(id));
  return weight;
}

void Contents::write(const Op& access, const Weight& weight) {
  const Sections::Ids& ids = sections_->of(access);
  for (auto& [other, fact] : facts_)
    if (fact.isWhole && std::ranges::any_of(ids, [&](Id id) { return sections_->mayOverlap(other, id); }))
      fact.isWhole = false;
  for (Id id : ids) {
    if (access.is(Opcode::Store)) {
      facts_[id] = {weight, true, &access};
    } else {
      // Other threads' atomics go to the same place, whether or not they ever meet.
      Weight& sum = facts_[sections_->earlierOf(id)].weight;
      sum = either(sum, weight.without([&](Value* value) { return !lanes_->agreeOn(value, access); }));
    }
  }
}

Weight Contents::leftIn(const Value* array) const {
  Weight weight = Plain;
  for (const auto& [id, fact] : facts_)
    if (addresses_->of(sections_->accessTo(id).operand(0)).contains(array)) weight = either(weight, fact.weight.lost());
  return weight;
}

Contents::Fact Contents::merged(Id id, const Op& control, const Contents& other, const Join& join) const {
  Fact own = factOf(id), theirs = other.factOf(id);
  const Op* writer = own.writer == theirs.writer ? own.writer : &control;
  if (writer == &control && sections_->isPrivate(id) && !sections_->isEarlier(id))
    return {join(read(id), other.read(id)), true, writer};
  // Several threads may have stored one value to an element, and only some of them another since.
  auto isInside = [&](const Fact& fact) { return fact.writer && fact.writer->parentOp() == &control; };
  bool isOwn = own.writer == theirs.writer || (isInside(own) && isInside(theirs)) ||
               lanes_->uniformity().hasUniformCondition(control);
  return {join(own.weight, theirs.weight), own.isWhole && theirs.isWhole && isOwn, writer};
}

Contents Contents::inside(const Op& control) const {
  Contents result = *this;
  if (!lanes_->uniformity().hasUniformCondition(control)) result.bystanders_ = this;
  return result;
}

Contents Contents::after(const Op& branch, const Contents& ifTrue, const Contents& ifFalse, const Join& join) const {
  const Sections& sections = *ifTrue.sections_;
  Contents result = ifTrue;
  result.bystanders_ = bystanders_;
  result.facts_.insert(ifFalse.facts_.begin(), ifFalse.facts_.end());
  for (auto& [id, fact] : result.facts_) {
    unsigned side = sections.belongsTo(id, branch.region(1));
    if (!sections.belongsTo(id, branch.region(side))) {
      fact = ifTrue.merged(id, branch, ifFalse, join);
      continue;
    }
    fact = (side == 0 ? ifTrue : ifFalse).factOf(id);
    fact.weight = outside(branch.region(side), fact.weight);
    auto overwrites = [&](const Op& op) {
      return op.stores() && result.addresses_->mayOverlap(op, sections.accessTo(id));
    };
    fact.isWhole &= sections.isPrivate(id) || collect(branch.region(1 - side), overwrites).empty();
  }
  return result;
}

Contents Contents::around(const Op& loop, const Contents& before, Contents atEnd, const Join& join) {
  const Sections& sections = *before.sections_;
  for (auto next = atEnd.facts_.begin(); next != atEnd.facts_.end();) {
    if (!sections.movesWith(next->first, loop)) {
      ++next;
      continue;
    }
    Weight& earlier = atEnd.facts_[sections.earlierOf(next->first)].weight;
    earlier = either(earlier, next->second.weight);
    next = atEnd.facts_.erase(next);
  }
  Contents result = before;
  for (const auto& [id, fact] : atEnd.facts_)
    if (!sections.belongsTo(id, loop.region())) result.facts_[id] = before.merged(id, loop, atEnd, join);
  return result;
}

void Contents::leave(const Op& loop, const Contents& atEnd, const std::function<Weight(const Weight&)>& leave) {
  for (auto& [id, fact] : facts_) fact.weight = leave(fact.weight);
  for (const auto& [id, fact] : atEnd.facts_)
    if (sections_->belongsTo(id, loop.region()))
      facts_[id] = {outside(loop.region(), fact.weight), fact.isWhole, fact.writer};
}

void Contents::widen(const Contents& guess) {
  for (const auto& [id, old] : guess.facts_) {
    Fact& fact = facts_[id];
    fact = {either(old.weight, fact.weight), old.isWhole && fact.isWhole, fact.writer};
  }
}

}  // namespace unweave::autodiff
