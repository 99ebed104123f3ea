// Lanes flow forward from bit casts and from memory that holds floats, until nothing changes. An integer that is made
// by shifting and masking has a lane where it keeps a float's exponent and the top of its fraction.
#include "autodiff/bits/PackedFloats.h"

#include <algorithm>
#include <functional>

#include "analysis/control/Moves.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;
using analysis::ByteSet;
using analysis::Target;

namespace {

/// With fewer bits of its fraction than a bfloat16 has, a float is not just rounded.
constexpr int kLeastFractionBits = 7;
constexpr PackedFloat kHighWord{Type::F64, -32};

int exponentBits(Type type) { return static_cast<int>(bitWidth(type) - fractionBits(type)) - 1; }

/// The aligned places for a whole float.
std::vector<PackedFloat> placesIn(Type integer) {
  std::vector<PackedFloat> places;
  for (Type type : kFloatTypes)
    for (unsigned first = 0; first + bitWidth(type) <= bitWidth(integer); first += bitWidth(type))
      places.push_back({type, static_cast<int>(first)});
  return places;
}

std::vector<PackedFloat> unlessOverlapping(std::vector<PackedFloat> lanes) {
  std::ranges::sort(lanes, {}, &PackedFloat::first);
  bool overlap = std::ranges::adjacent_find(lanes, [](PackedFloat a, PackedFloat b) { return b.first <= a.sign(); }) !=
                 lanes.end();
  return overlap ? std::vector<PackedFloat>{} : lanes;
}

/// Whether the bits of `lane` below its sign are those of `source`, up to rounding.
bool holdsMagnitude(const BitRow& row, PackedFloat lane, Value* root, PackedFloat source) {
  int at = lane.sign() - 1, from = source.sign() - 1, bottom = std::max(lane.first, 0);
  for (; at >= bottom && from >= source.first && row[at] == Bit{root, from}; --at) --from;
  if (lane.sign() - 1 - at < exponentBits(lane.type) + kLeastFractionBits) return false;
  // The low word of a double travels apart, and is not followed.
  return source == kHighWord || std::all_of(row.begin() + bottom, row.begin() + at + 1, std::mem_fn(&Bit::isConstant));
}

bool hasHalves(const Function& function) {
  auto isHalfField = [](const Layout::Field& field) { return isHalf(field.type); };
  auto holdsHalves = [&](const Value* parameter) {
    return std::ranges::any_of(function.buffer(parameter->index()).layout.fields, isHalfField);
  };
  auto makesHalf = [](const Op& op) { return op.numResults() == 1 && isHalf(op.result()->type()); };
  return std::ranges::any_of(function.body().arguments(), holdsHalves) || !collect(function.body(), makesHalf).empty();
}

/// The floats that are linked by moves to no arithmetic, as when halves are copied in a float4.
std::unordered_set<const Value*> packetsIn(const Function& function) {
  std::unordered_set<const Value*> packets;
  if (!hasHalves(function)) return packets;
  std::unordered_multimap<const Value*, const Value*> links;
  Values numbers = function.body().arguments();
  walk(function.body(), [&](Op& op) {
    auto moves = analysis::movesOf(op);
    for (auto [from, to] : moves)
      if (!from->isLiteral() && isFullFloat(to->type())) links.insert({{from, to}, {to, from}});
    for (Value* result : op.results())
      if (isFullFloat(result->type())) packets.insert(result);
    for (Value* argument : op.is(Opcode::Loop) ? op.region().arguments() : Values{})
      if (isFullFloat(argument->type())) packets.insert(argument);
    if (!moves.empty() || op.is(Opcode::Yield) || op.is(Opcode::Load) || op.is(Opcode::Store) || op.is(Opcode::Bitcast))
      return;
    for (const Values& values : {op.operands(), op.results()})
      numbers.insert(numbers.end(), values.begin(), values.end());
  });
  for (std::vector<const Value*> pending(numbers.begin(), numbers.end()); !pending.empty();) {
    const Value* number = pending.back();
    pending.pop_back();
    packets.erase(number);
    while (auto link = links.extract(number)) pending.push_back(link.mapped());
  }
  return packets;
}

}  // namespace

PackedFloats::PackedFloats(const Function& function)
    : pointsTo_(function), carving_(function, pointsTo_), provenance_(function), packets_(packetsIn(function)) {
  for (const Value* parameter : function.body().arguments())
    for (Type type : kFloatTypes) hold(parameter, type, pointsTo_.declared(parameter, type));
  do {
    changed_ = false;
    walk(function.body(), [&](Op& op) { visit(op); });
  } while (changed_);
}

const PackedFloats::LaneSet& PackedFloats::of(const Value* integer) const {
  static const LaneSet none;
  auto found = lanes_.find(integer);
  return found == lanes_.end() ? none : found->second;
}

void PackedFloats::add(const Value* integer, PackedFloat lane, bool isIntricate) {
  changed_ |= lanes_[integer].insert(lane).second;
  if (isIntricate || isHalf(lane.type) || !lane.fills(integer->type())) changed_ |= intricate_.insert(integer).second;
}

void PackedFloats::move(const Value* from, const Value* to, bool isIntricate) {
  for (PackedFloat lane : of(from)) add(to, lane, isIntricate || !isPlain(from));
}

void PackedFloats::hold(const Value* object, Type type, const ByteSet& bytes) {
  ByteSet& held = floats_[{object, type}];
  changed_ |= (bytes & ~held).any();
  held |= bytes;
}

ByteSet PackedFloats::bytesOf(const Target& target, PackedFloat lane) const {
  unsigned period = pointsTo_.periodOf(target.object);
  Target moved{target.object, {}};
  for (unsigned offset = 0; offset < period; ++offset)
    moved.offsets[(offset + lane.first / 8) % period] = target.offsets[offset];
  return pointsTo_.bytesAt(moved, byteSize(lane.type));
}

void PackedFloats::visit(Op& op) {
  if (op.is(Opcode::Load)) read(op);
  if (op.stores()) write(op);
  if (op.is(Opcode::Copy)) copy(op);
  for (auto [from, to] : analysis::movesOf(op)) move(from, to);
  if (op.isPure() && isWord(op.result()) && !op.is(Opcode::Select)) visitPure(op);
}

void PackedFloats::visitPure(const Op& op) {
  Value* result = op.result();
  if (op.is(Opcode::Bitcast) && !isWord(op.operand(0))) {
    add(result, {op.operand(0)->type(), 0}, false);
  } else if (op.is(Opcode::Bitcast) || op.is(Opcode::Surrogate)) {
    move(op.operands().back(), result);
  } else if (std::optional<MaskedChoice> choice = asMaskedChoice(op)) {
    for (const Value* arm : {choice->ifSet, choice->ifClear}) move(arm, result, true);
  } else if (!op.operands().empty()) {
    std::vector<PackedFloat> places = placesIn(result->type());
    if (result->type() == Type::I32) places.push_back(kHighWord);
    for (PackedFloat lane : places)
      if (sourceOf(result, lane)) add(result, lane, true);
  }
}

void PackedFloats::read(const Op& load) {
  if (!isWord(load.result())) return;
  for (const Target& target : pointsTo_.of(load.operand(0)).targets) {
    if (!seesFloats(load, target.object)) continue;
    for (PackedFloat lane : placesIn(load.result()->type()))
      if ((floats_[{target.object, lane.type}] & bytesOf(target, lane)).any()) add(load.result(), lane, false);
  }
}

bool PackedFloats::seesFloats(const Op& load, const Value* object) const {
  const std::vector<const Op*>* seen = isRaw(object) ? carving_.writesSeenBy(load, object) : nullptr;
  return !seen || std::ranges::any_of(*seen, [&](const Op* write) { return floatWrites_.contains(write); });
}

void PackedFloats::write(const Op& store) {
  Type type = accessedType(store);
  std::vector<PackedFloat> lanes =
      isFloat(type) && !isWord(store.operand(1)) ? std::vector{PackedFloat{type, 0}} : storedBy(store);
  if (!lanes.empty()) changed_ |= floatWrites_.insert(&store).second;
  for (const Target& target : pointsTo_.of(store.operand(0)).targets)
    for (PackedFloat lane : lanes) hold(target.object, lane.type, bytesOf(target, lane));
}

void PackedFloats::copy(const Op& copy) {
  for (const Target& to : pointsTo_.of(copy.operand(0)).targets) {
    if (to.object->isArgument() && copy.function().buffer(to.object->index()).layout.holdsFloats()) continue;
    for (const Target& from : pointsTo_.of(copy.operand(1)).targets)
      for (Type type : kFloatTypes) {
        if (floats_[{from.object, type}].none()) continue;
        hold(to.object, type, pointsTo_.bytesAt(to, ByteSet{}.size()));
        changed_ |= floatWrites_.insert(&copy).second;
      }
  }
}

std::optional<PackedSource> PackedFloats::sourceOf(Value* integer, PackedFloat lane) const {
  BitRow row = provenance_.of(integer);
  Bit top = row[lane.sign() - 1], sign = row[lane.sign()];
  std::optional<PackedSource> found;
  for (PackedFloat source : of(top.root)) {
    if (source.sign() - 1 != top.index || exponentBits(source.type) != exponentBits(lane.type)) continue;
    if (!holdsMagnitude(row, lane, top.root, source)) continue;
    // The upper half of a word that may be a float or a pair of bfloat16 could be either.
    if (found && of(top.root).contains({Type::BF16, source.first})) return std::nullopt;
    if (found && source.type != lane.type) continue;
    using enum PackedSource::Sign;
    bool isFlipped = sign.root && sign.root->definedBy(Opcode::Xor);
    found = {top.root, source, sign == Bit{top.root, source.sign()} ? Kept : isFlipped ? Flipped : Replaced};
  }
  return found;
}

bool PackedFloats::isStepwise(BitRow row) const {
  auto isAboveFraction = [&](Bit bit) {
    auto covers = [&](PackedFloat lane) { return lane.first <= bit.index && bit.index <= lane.sign(); };
    auto inFraction = [&](PackedFloat lane) {
      return covers(lane) && bit.index < lane.first + static_cast<int>(fractionBits(lane.type));
    };
    return std::ranges::any_of(of(bit.root), covers) && std::ranges::none_of(of(bit.root), inFraction);
  };
  std::erase_if(row, std::mem_fn(&Bit::isConstant));
  return !row.empty() && std::ranges::all_of(row, isAboveFraction);
}

std::vector<PackedFloat> PackedFloats::loadedBy(const Op& load) const {
  std::vector<PackedFloat> lanes = unlessOverlapping({of(load.result()).begin(), of(load.result()).end()});
  unsigned covered = 0;
  for (PackedFloat lane : lanes) covered += bitWidth(lane.type);
  return covered == bitWidth(load.result()->type()) ? lanes : std::vector<PackedFloat>{};
}

std::vector<PackedFloat> PackedFloats::storedBy(const Op& store) const {
  Value* value = store.operand(1);
  if (!store.is(Opcode::Store) || of(value).empty()) return {};
  std::vector<PackedFloat> declared, held;
  for (PackedFloat lane : placesIn(value->type())) {
    auto declares = [&](const Target& target) {
      return (pointsTo_.declared(target.object, lane.type) & bytesOf(target, lane)).any();
    };
    if (std::ranges::any_of(pointsTo_.of(store.operand(0)).targets, declares)) declared.push_back(lane);
    // The upper half of a float is a bfloat16 too, but is not stored as one.
    PackedFloat whole{Type::F32, lane.first - 16};
    bool isUpperHalf =
        lane.type == Type::BF16 && of(value).contains(whole) && !of(value).contains({Type::BF16, whole.first});
    if (of(value).contains(lane) && !isUpperHalf) held.push_back(lane);
  }
  return unlessOverlapping(declared.empty() ? held : declared);
}

}  // namespace unweave::autodiff
