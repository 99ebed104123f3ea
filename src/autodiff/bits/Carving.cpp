// An index that was loaded could lead anywhere, so this goes by where the arrays begin:
//
//   int* count = (int*)raw;  float* sum = (float*)(count + classes);  ...  sum[label] / count[label]
//
// The home of a read is the write of its own type that begins closest below it. Without one it sees every write. With
// one, it does not see a write that the program reads back as another type, if that begins in another array, or was
// read back before the home was written, or comes only afterwards.
#include "autodiff/bits/Carving.h"

#include <algorithm>
#include <numeric>

#include "analysis/control/Moves.h"
#include "analysis/control/Nesting.h"
#include "autodiff/bits/Offsets.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;
using analysis::ByteSet;

namespace {

struct Access {
  const Op* op;
  size_t position;
  const Value* address;
  std::optional<Type> type;  ///< A copy may have none.
  std::vector<Start> starts;

  int64_t size() const { return type ? byteSize(*type) : 1; }
};

/// The one type that the memory behind a pointer is declared to hold.
std::optional<Type> declaredType(const analysis::PointsToSet& address) {
  const Value* object = address.single();
  if (!object || !object->isArgument()) return std::nullopt;
  const auto& fields = object->region()->function().buffer(object->index()).layout.fields;
  bool isUniform =
      !fields.empty() && std::ranges::count(fields, fields[0].type, &Layout::Field::type) == std::ssize(fields);
  return isUniform && fields[0].type != Type::I8 ? std::optional(fields[0].type) : std::nullopt;
}

/// The float that an integer comes straight from, by a cast or from an array.
std::optional<Type> floatBehind(const Value* integer, const analysis::PointsTo& pointsTo) {
  Op* op = integer->op();
  if (!op) return std::nullopt;
  if (op->is(Opcode::Bitcast)) return op->operand(0)->type();
  if (op->is(Opcode::Load)) return declaredType(pointsTo.of(op->operand(0)));
  std::vector<analysis::Move> moves = op->is(Opcode::Loop) ? std::vector<analysis::Move>{} : analysis::movesOf(*op);
  std::erase_if(moves, [&](analysis::Move move) { return move.to != integer || move.from->isLiteral(); });
  return moves.size() == 1 ? floatBehind(moves[0].from, pointsTo) : std::nullopt;
}

/// An integer that just carries a float in or out, as in a packet, counts as that float.
Type meantType(const Op& access, const analysis::PointsTo& pointsTo) {
  Type type = accessedType(access);
  auto fits = [&](std::optional<Type> meant) { return meant && isFullFloat(*meant) && integerLike(*meant) == type; };
  auto makesFloat = [&](const Op* user) {
    return user->is(Opcode::Bitcast) || (user->is(Opcode::Store) && fits(declaredType(pointsTo.of(user->operand(0)))));
  };
  bool carriesFloat = access.is(Opcode::Load)
                          ? std::ranges::all_of(access.result()->users(), makesFloat)
                          : access.is(Opcode::Store) && fits(floatBehind(access.operand(1), pointsTo));
  return !carriesFloat ? type : type == Type::I32 ? Type::F32 : type == Type::I64 ? Type::F64 : type;
}

/// Whether an atomic counts, or hands out slots. A memset may be all that comes before it, so it is its own home.
bool isCounter(const Op& op) {
  bool adds = op.is(Opcode::AtomicAdd) || op.is(Opcode::AtomicInc) || op.is(Opcode::AtomicDec);
  return adds && isInteger(accessedType(op)) && (!op.result()->isUnused() || op.operand(1)->is(1));
}

/// Whether a write that begins at `from` would reach the beginning of a read, if it went on for long enough.
bool leadsTo(const Access& write, const Offset& from, const Access& read, const Offset& to) {
  int64_t distance = to.bytes - from.bytes;
  if (from.sizes != to.sizes || distance <= -read.size()) return false;
  if (distance < write.size()) return true;
  int64_t stride = std::gcd(from.stride, to.stride);
  return from.stride != 0 && (distance % stride < write.size() || distance % stride > stride - read.size());
}

/// The accesses to one object.
struct Uses {
  std::vector<Access> reads, writes;
  std::map<Type, ByteSet> bytes;

  bool mixesTypes() const {
    ByteSet all;
    for (const auto& [type, touched] : bytes) {
      if ((all & touched).any()) return std::ranges::any_of(bytes, [](const auto& one) { return isFloat(one.first); });
      all |= touched;
    }
    return false;
  }

  std::optional<std::vector<const Op*>> writesSeenBy(const Access& read) const {
    if (!read.type || read.starts.empty()) return std::nullopt;
    std::vector<bool> isSeen(writes.size());
    for (const Start& start : read.starts)
      if (!see(read, start.element, isSeen) && !see(read, start.array, isSeen)) return std::nullopt;
    std::vector<const Op*> seen;
    for (size_t i = 0; i < writes.size(); ++i)
      if (isSeen[i] || writes[i].starts.empty() || !isReadAsOther(writes[i], *read.type)) seen.push_back(writes[i].op);
    return seen;
  }

 private:
  struct Home {
    const Access* write = nullptr;
    const Offset* offset = nullptr;
  };

  /// Returns whether the read has a home there.
  bool see(const Access& read, const Offset& offset, std::vector<bool>& isSeen) const {
    Home home = homeOf(read, offset);
    for (size_t i = 0; i < writes.size(); ++i) {
      auto reaches = [&](const Start& start) {
        return leadsTo(writes[i], start.element, read, offset) &&
               (!home.write || start.element.bytes + writes[i].size() > home.offset->bytes);
      };
      if (std::ranges::any_of(writes[i].starts, reaches) &&
          !(home.write && isOfOtherTime(writes[i], *home.write, read)))
        isSeen[i] = true;
    }
    return home.write != nullptr;
  }

  Home homeOf(const Access& read, const Offset& offset) const {
    Home home;
    for (const Access& write : writes) {
      bool isEarlier = write.position < read.position || (write.op == read.op && isCounter(*read.op));
      if (write.type.value_or(*read.type) != read.type || (!isEarlier && !analysis::loopAround(*write.op, *read.op)))
        continue;
      for (const Start& start : write.starts) {
        const Offset& from = start.element;
        if (!leadsTo(write, from, read, offset) || (offset.stride != 0 && !beginsArray(write, from))) continue;
        if (!home.write || from.bytes > home.offset->bytes || (from.bytes == home.offset->bytes && isEarlier))
          home = {&write, &from};
      }
    }
    return home;
  }

  /// A single word, such as a sentinel, says nothing about what follows it.
  bool beginsArray(const Access& write, const Offset& offset) const {
    auto isNext = [&](const Start& next) {
      return next.element.sizes == offset.sizes && next.element.bytes == offset.bytes + write.size();
    };
    return offset.stride != 0 || std::ranges::any_of(writes, [&](const Access& other) {
             return other.type == write.type && std::ranges::any_of(other.starts, isNext);
           });
  }

  bool isOfOtherTime(const Access& write, const Access& home, const Access& read) const {
    if (write.type == read.type || home.position >= read.position) return false;
    if (write.position > read.position) {
      const Op* loop = analysis::loopAround(*write.op, *read.op);
      return !loop || loop->region().encloses(&home.op->parent());
    }
    return std::ranges::any_of(reads, [&](const Access& other) {
      return other.type == write.type && write.position < other.position && other.position < home.position;
    });
  }

  bool isReadAsOther(const Access& write, Type type) const {
    auto hasItsType = [&](const Access& read) { return read.type.value_or(*write.type) == write.type; };
    return write.type && write.type != type && std::ranges::any_of(reads, hasItsType);
  }
};

std::unordered_map<const Value*, Uses> usesIn(const Function& function, const analysis::PointsTo& pointsTo) {
  std::unordered_map<const Value*, Uses> objects;
  size_t position = 0;
  walk(function.body(), [&](const Op& op) {
    ++position;
    bool isCopy = op.is(Opcode::Copy);
    if (!isCopy && !op.isAccess()) return;
    for (const MemoryEffect& effect : memoryEffectsOf(op)) {
      Access access{&op, position, effect.pointer,
                    isCopy ? declaredType(pointsTo.of(op.operand(effect.writes))) : meantType(op, pointsTo)};
      for (const analysis::Target& target : pointsTo.of(access.address).targets) {
        Uses& uses = objects[target.object];
        if (effect.reads) uses.reads.push_back(access);
        if (effect.writes) uses.writes.push_back(access);
        if (access.type) uses.bytes[*access.type] |= pointsTo.bytesAt(target, access.size());
      }
    }
  });
  return objects;
}

}  // namespace

Carving::Carving(const Function& function, const analysis::PointsTo& pointsTo) {
  Offsets offsets;
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): it only fills a map
  for (auto& [object, uses] : usesIn(function, pointsTo)) {
    if (!uses.mixesTypes()) continue;
    for (auto* accesses : {&uses.reads, &uses.writes}) {
      for (Access& access : *accesses) {
        access.starts = offsets.of(access.address);
        for (Start& start : access.starts)
          if (access.op->is(Opcode::Copy)) start.element.stride = start.array.stride = 1;
      }
    }
    for (const Access& read : uses.reads)
      if (auto seen = uses.writesSeenBy(read)) seen_[object][read.op] = std::move(*seen);
  }
}

const std::vector<const Op*>* Carving::writesSeenBy(const Op& read, const Value* object) const {
  auto reads = seen_.find(object);
  if (reads == seen_.end()) return nullptr;
  auto found = reads->second.find(&read);
  return found == reads->second.end() ? nullptr : &found->second;
}

bool Carving::isCarved(const Value* object) const { return seen_.contains(object); }

bool isRaw(const Value* object) {
  if (object->isArgument()) return !object->region()->function().buffer(object->index()).layout.holdsFloats();
  return object->op()->attributes.stride <= 1 || !object->op()->operand(0)->isConstant();
}

}  // namespace unweave::autodiff
