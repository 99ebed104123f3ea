#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/Type.h"

namespace unweave::ir {

enum class Opcode : uint8_t {
#define OP(name, ...) name,
#include "ir/Ops.def"
};

enum class Shape : uint8_t {
  IntUnary,
  IntBinary,
  IntCompare,
  FloatUnary,
  FloatBinary,
  FloatTernary,
  FloatCompare,
  Cast,
  Atomic,
  Shuffle,
  Group,   ///< A reduction or a scan.
  Fixed,   ///< The table gives the types.
  Special  ///< The verifier has a case for it.
};

namespace trait {
using Set = uint16_t;
constexpr Set None = 0;
constexpr Set Commutative = 1 << 0;
constexpr Set Library = 1 << 1;  ///< A maths function that each backend approximates in its own way.
constexpr Set DeviceOnly = 1 << 2;
constexpr Set HostOnly = 1 << 3;
constexpr Set Reads = 1 << 4;       ///< Reads through some operand. This follows from the operands,
constexpr Set Writes = 1 << 5;      ///< and so does this.
constexpr Set Allocates = 1 << 6;   ///< Each one gives new storage, and may go if that is unused.
constexpr Set Orders = 1 << 7;      ///< Makes other threads' writes visible.
constexpr Set Convergent = 1 << 8;  ///< Depends on which threads reach it, so it never crosses control flow.
constexpr Set Acts = 1 << 9;        ///< Has some other effect.
constexpr Set Marks = 1 << 10;      ///< Does nothing, but must stay where it is.
constexpr Set Variadic = 1 << 11;   ///< Its first operand in the table stands for each that is a pointer.
constexpr Set AnyEffect = Reads | Writes | Allocates | Orders | Convergent | Acts | Marks;
}  // namespace trait

/// An operand in the table: its type and, for a pointer, what the operation does to the memory there.
struct OperandInfo {
  constexpr OperandInfo() = default;
  constexpr OperandInfo(Type type, trait::Set effects = trait::None) : type(type), effects(effects) {}

  /// The same, for as many bytes as operand `index` says.
  constexpr OperandInfo upTo(unsigned index) const {
    OperandInfo sized = *this;
    sized.length = index;
    return sized;
  }

  std::optional<Type> type;  ///< None past the last operand.
  trait::Set effects = trait::None;
  std::optional<uint8_t> length;
};

namespace operand {
constexpr OperandInfo Read(Type::Ptr, trait::Reads), Written(Type::Ptr, trait::Writes),
    Updated(Type::Ptr, trait::Reads | trait::Writes);
}

struct OpInfo {
  std::string_view mnemonic;
  Shape shape;
  trait::Set traits;
  unsigned cost;
  std::array<OperandInfo, 4> operands;
  std::optional<Type> result;
};

const OpInfo& infoOf(Opcode opcode);
std::optional<Opcode> opcodeNamed(std::string_view mnemonic);

/// Adds an operation that no pass knows by name. Not for use while another thread compiles.
Opcode addToTable(const OpInfo& info);

}  // namespace unweave::ir
