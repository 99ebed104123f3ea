#include "autodiff/shift/Sections.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/control/Nesting.h"
#include "analysis/control/Slice.h"
#include "analysis/control/TripCount.h"
#include "analysis/index/IndexExpr.h"

namespace unweave::autodiff {

using namespace ir;
using analysis::IndexExpr, analysis::Indices;
using enum Opcode;

namespace {

constexpr unsigned kLongestList = 128, kDeepest = 24;
/// Nothing else reaches a local array, so constant offsets into it lie apart however large they are.
constexpr int64_t kAnyAlignment = int64_t{1} << 40;

bool letsThreadsMeet(const Op& op) { return op.has(trait::Orders) || op.hasFlag(flag::Volatile); }

Value* counterOf(Op& loop) { return analysis::limitOf(loop)->counter.carried.argument(); }

/// Value numbering, in which the counters of two walks are the same if they count alike.
class Numbers {
 public:
  unsigned of(Value* value, Op* walk, unsigned depth = 0) {
    if (auto found = known_.find({value, walk}); found != known_.end()) return found->second;
    const Op* op = value->op();
    std::vector<uint64_t> recipe = {reinterpret_cast<uintptr_t>(value)};
    Values parts, inputs;
    if (walk && value == counterOf(*walk)) {
      analysis::LoopLimit limit = *analysis::limitOf(*walk);
      recipe = {static_cast<uint64_t>(Loop), static_cast<uint64_t>(limit.counter.scale), limit.countsDown,
                limit.isInclusive, limit.isSigned};
      parts = {walk->operand(0), limit.counter.carried.initial(), limit.counter.step, limit.limit};
    } else if (op && op->isPure() && depth < kDeepest) {
      recipe = {static_cast<uint64_t>(op->opcode()), static_cast<uint64_t>(value->type()),
                static_cast<uint64_t>(op->attributes.axis), static_cast<uint64_t>(op->attributes.scale)};
      parts = op->operands();
    } else if (!value->isLiteral()) {
      inputs = {value};
    }
    for (Value* part : parts) {
      recipe.push_back(of(part, walk, depth + 1));
      for (Value* input : inputs_[recipe.back()])
        if (std::ranges::count(inputs, input) == 0) inputs.push_back(input);
    }
    auto [entry, isNew] = recipes_.try_emplace(std::move(recipe), inputs_.size());
    if (isNew) inputs_.push_back(std::move(inputs));
    return known_[{value, walk}] = entry->second;
  }

  /// The loads, carried values and the like from which it is computed.
  const Values& inputsOf(unsigned number) const { return inputs_[number]; }
  bool dependsOn(unsigned number, const Region& region) const {
    return std::ranges::any_of(inputs_[number], [&](const Value* input) { return region.defines(input); });
  }

 private:
  std::map<std::pair<const Value*, const Op*>, unsigned> known_;
  std::map<std::vector<uint64_t>, unsigned> recipes_;
  std::vector<Values> inputs_;
};

}  // namespace

class Sections::Finder {
 public:
  Finder(Sections& sections, const Region& kernel)
      : result_(sections), addresses_(sections.addresses_), accesses_(collect(kernel, &Op::isAccess)) {}

  void run() {
    for (Op* access : accesses_) {
      steps_[access] = loopSteppingThrough(*access);
      if (auto [base, offset] = analysis::splitAddress(*access); offset == 0)
        for (Op* walk : {steps_[access], static_cast<Op*>(nullptr)}) {
          int64_t& alignment = result_.alignments_[numbers_.of(base, walk)];
          alignment = std::max(alignment, access->attributes.align);
        }
    }
    for (Op* access : accesses_) add(*access, steps_[access] && hasElementToItself(*access) ? steps_[access] : nullptr);
  }

 private:
  bool isLocal(const Op& access) const {
    const Value* object = addresses_.of(access.operand(0)).single();
    return object && analysis::isLocal(object);
  }

  /// The innermost loop that the address depends on, if that gives each iteration another one.
  Op* loopSteppingThrough(const Op& access) {
    unsigned address = numbers_.of(access.operand(0), nullptr);
    Op* loop = access.parentOp();
    while (!loop->is(Launch) && !(loop->is(Loop) && numbers_.dependsOn(address, loop->region())))
      loop = loop->parentOp();
    auto limit = loop->is(Loop) ? analysis::limitOf(*loop) : std::nullopt;
    if (!limit || !limit->isOnlyExit || numbers_.dependsOn(numbers_.of(access.operand(0), loop), loop->region()))
      return nullptr;
    if (!isLocal(access) && analysis::isOrHolds(*loop, letsThreadsMeet)) return nullptr;
    Indices indices({.wrapping = Indices::Wrapping::Listed, .first = {counterOf(*loop)}});
    IndexExpr expr = indices.of(access.operand(0)), stride = expr.slope(0);
    auto isFixed = [&](unsigned atom) {
      return atom == 0 || !numbers_.dependsOn(numbers_.of(indices.atom(atom).value, nullptr), loop->region());
    };
    auto isPositive = [&](unsigned atom) { return indices.atom(atom).value->definedBy(BlockDim) != nullptr; };
    bool steps = stride.terms().size() == 1 && std::ranges::all_of(stride.atoms(), isPositive);
    return steps && std::ranges::all_of(expr.atoms(), isFixed) ? loop : nullptr;
  }

  Section unguarded(const Op& access, Op* walk) {
    auto [base, offset] = analysis::splitAddress(access);
    unsigned number = numbers_.of(base, walk);
    return {&access, number, offset, byteSize(accessedType(access)), {}, numbers_.inputsOf(number)};
  }

  bool hasElementToItself(const Op& access) {
    Op* loop = steps_[&access];
    Section own = unguarded(access, loop);
    return !analysis::isOrHolds(*loop, [&](const Op& op) {
      if (!op.isAccess() || !(op.stores() || access.stores()) || !addresses_.mayOverlap(op, access)) return false;
      if (steps_[&op] != loop) return true;
      Section other = unguarded(op, loop);
      return !result_.areApart(own, other) && (own.base != other.base || own.offset != other.offset);
    });
  }

  /// Any choice of them is sound. These are the ones that say which elements there are, as `i < n` does.
  std::vector<const Region*> armsAround(const Op& access, Op* walk) {
    auto parts = analysis::closureOf({access.operand(0)}, [](const Value* value) {
      return value->op() && value->op()->isPure() ? value->op()->operands() : Values{};
    });
    if (walk) parts.insert(analysis::limitOf(*walk)->limit);
    std::function<bool(Value*)> bounds = [&](Value* condition) {
      const Op* op = condition->op();
      if (op && (op->is(And) || op->is(Not))) return std::ranges::any_of(op->operands(), bounds);
      if (!op || op->info().shape != Shape::IntCompare) return false;
      if (walk && walk->region().defines(condition)) return true;
      return std::ranges::any_of(op->operands(), [&](const Value* v) { return !v->isLiteral() && parts.contains(v); });
    };
    auto holdsAll = [&](const Region& arm) {
      return std::ranges::all_of(accesses_, [&](const Op* other) {
        return arm.encloses(&other->parent()) || !addresses_.mayOverlap(*other, access);
      });
    };
    std::vector<const Region*> arms;
    for (const Op* inner = &access; !inner->parentOp()->is(Launch); inner = inner->parentOp()) {
      Op& outer = *inner->parentOp();
      if (outer.is(Loop) && &outer != walk) break;
      if (outer.is(If) && bounds(outer.operand(0)) && !holdsAll(inner->parent()) &&
          !(walk && numbers_.dependsOn(numbers_.of(outer.operand(0), walk), walk->region())))
        arms.push_back(&inner->parent());
    }
    return arms;
  }

  /// The offsets into a local array, if they are constants.
  std::vector<int64_t> offsetsOf(const Op& access, Op* walk) {
    if (!isLocal(access)) return {};
    Value* array = addresses_.of(access.operand(0)).single();
    Indices indices({.wrapping = Indices::Wrapping::Listed, .first = {walk ? counterOf(*walk) : array}});
    IndexExpr offset = indices.of(access.operand(0));
    offset = offset - indices.of(array);
    int64_t stride = offset.factorOf({0});
    std::optional<int64_t> first = (offset - IndexExpr({0}, stride)).asConstant();
    if (!first || !walk) return first && stride == 0 ? std::vector{*first} : std::vector<int64_t>{};
    analysis::Induction counter = analysis::limitOf(*walk)->counter;
    if (!counter.carried.initial()->isConstant() || !counter.step->isConstant()) return {};
    std::vector<int64_t> offsets(analysis::constantTripCount(*walk, kLongestList).value_or(0));
    for (int64_t i = 0; i < std::ssize(offsets); ++i)
      offsets[i] =
          *first + stride * (counter.carried.initial()->asInteger() + i * counter.step->asInteger() * counter.scale);
    return offsets;
  }

  void add(const Op& access, Op* walk) {
    Section section = unguarded(access, walk);
    std::vector<const Region*> owners = armsAround(access, walk);
    for (const Region* arm : owners) {
      unsigned condition = numbers_.of(arm->parentOp()->operand(0), walk);
      section.guards.emplace(condition, arm == &arm->parentOp()->region(0));
      std::ranges::copy(numbers_.inputsOf(condition), std::back_inserter(section.inputs));
    }
    if (walk) owners.push_back(&walk->region());

    Ids& ids = result_.ids_[&access];
    for (int64_t offset : section.guards.empty() ? offsetsOf(access, walk) : std::vector<int64_t>{}) {
      unsigned array = numbers_.of(addresses_.of(access.operand(0)).single(), nullptr);
      result_.alignments_[array] = kAnyAlignment;
      ids.push_back(idOf({&access, array, offset, section.bytes, {}, {}}));
    }
    if (ids.empty()) ids.push_back(idOf(section));
    for (Id id : access.is(Store) ? ids : Ids{})
      for (const Region* owner : owners) result_.owned_.emplace(id, owner);
  }

  Id idOf(const Section& section) {
    auto [entry, isNew] =
        known_.try_emplace({section.base, section.offset, section.bytes, section.guards}, result_.sections_.size());
    if (isNew) result_.sections_.push_back(section);
    return entry->second;
  }

  Sections& result_;
  const Addresses& addresses_;
  std::vector<Op*> accesses_;
  Numbers numbers_;
  std::unordered_map<const Op*, Op*> steps_;
  std::map<std::tuple<unsigned, int64_t, int64_t, decltype(Section::guards)>, Id> known_;
};

Sections::Sections(const Region& kernel, const Addresses& addresses)
    : addresses_(addresses), threadsMeet_(analysis::isOrHolds(*kernel.parentOp(), letsThreadsMeet)) {
  Finder(*this, kernel).run();
}

const Sections::Ids& Sections::of(const Op& access) const {
  static const Ids none;
  auto found = ids_.find(&access);
  return found == ids_.end() ? none : found->second;
}

/// Different parts of one aligned vector never meet, whichever threads and iterations reach them.
bool Sections::areApart(const Section& a, const Section& b) const {
  auto alignment = alignments_.find(a.base);
  return a.base == b.base && alignment != alignments_.end() && std::min(a.offset, b.offset) >= 0 &&
         std::max(a.offset + a.bytes, b.offset + b.bytes) <= alignment->second &&
         (a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset);
}

bool Sections::mayOverlap(Id a, Id b) const {
  return !areApart((*this)[a], (*this)[b]) && addresses_.mayOverlap(accessTo(a), accessTo(b));
}

bool Sections::covers(Id whole, Id part) const {
  const Section &a = (*this)[whole], &b = (*this)[part];
  return !isEarlier(whole) && a.base == b.base && a.offset == b.offset && a.bytes == b.bytes &&
         std::ranges::includes(b.guards, a.guards);
}

bool Sections::isPrivate(Id id) const {
  return !threadsMeet_ || std::ranges::all_of(addresses_.of(accessTo(id).operand(0)).targets, analysis::isLocal,
                                              &analysis::Target::object);
}

bool Sections::movesWith(Id id, const Op& loop) const {
  return !isEarlier(id) &&
         std::ranges::any_of((*this)[id].inputs, [&](const Value* input) { return loop.region().defines(input); });
}

}  // namespace unweave::autodiff
