#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace unweave::ir {

/// Every value is a scalar: the front end splits aggregates and vectors. Integers have no sign; operations do.
/// A Bool is never loaded or stored. A Tape names a thread's stack, and is only an operand of `push` and `pop`.
/// The halves, F16 and BF16, are moved, added atomically and cast to and from F32, in which their arithmetic is done.
enum class Type : uint8_t { Bool, I8, I16, I32, I64, F16, BF16, F32, F64, Ptr, Tape };

constexpr bool isInteger(Type type) { return type <= Type::I64; }
constexpr bool isFloat(Type type) { return type >= Type::F16 && type <= Type::F64; }
constexpr bool isHalf(Type type) { return type == Type::F16 || type == Type::BF16; }
/// Whether it is a float with arithmetic of its own.
constexpr bool isFullFloat(Type type) { return type == Type::F32 || type == Type::F64; }

inline constexpr Type kFloatTypes[] = {Type::F16, Type::BF16, Type::F32, Type::F64};

constexpr unsigned bitWidth(Type type) {
  switch (type) {
    case Type::Bool: return 1;
    case Type::I8: return 8;
    case Type::I16:
    case Type::F16:
    case Type::BF16: return 16;
    case Type::I32:
    case Type::F32: return 32;
    default: return 64;
  }
}

constexpr unsigned byteSize(Type type) { return (bitWidth(type) + 7) / 8; }

/// The integer that is as wide as `type`.
constexpr Type integerLike(Type type) {
  if (isInteger(type)) return type;
  return isHalf(type) ? Type::I16 : type == Type::F32 ? Type::I32 : Type::I64;
}

/// The bits of a float's significand that are stored.
constexpr unsigned fractionBits(Type type) {
  return type == Type::F16 ? 10 : type == Type::BF16 ? 7 : type == Type::F32 ? 23 : 52;
}

std::string_view nameOf(Type type);
std::optional<Type> typeNamed(std::string_view name);

/// The scalars that the source declares in one element of an array. Accesses need not respect it.
struct Layout {
  struct Field {
    uint64_t offset;
    Type type;
    bool operator==(const Field&) const = default;
  };

  uint64_t size = 1;
  std::vector<Field> fields;

  static Layout of(Type type) { return {byteSize(type), {{0, type}}}; }
  bool holdsFloats() const;
  bool operator==(const Layout&) const = default;
};

}  // namespace unweave::ir
