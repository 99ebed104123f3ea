#include "ir/Opcode.h"

#include <algorithm>

namespace unweave::ir {
namespace {

using namespace trait;
using namespace operand;
using enum Type;

constexpr OpInfo withEffects(OpInfo info) {
  for (const OperandInfo& operand : info.operands) info.traits |= operand.effects;
  return info;
}

/// Rows past the last operation have no mnemonic.
constinit std::array<OpInfo, UINT8_MAX + 1> table = {
#define OP(name, mnemonic, shape, ...) withEffects({mnemonic, Shape::shape, __VA_ARGS__}),
#include "ir/Ops.def"
};

}  // namespace

const OpInfo& infoOf(Opcode opcode) { return table[static_cast<size_t>(opcode)]; }

std::optional<Opcode> opcodeNamed(std::string_view mnemonic) {
  const auto* found = std::ranges::find(table, mnemonic, &OpInfo::mnemonic);
  if (found == table.end()) return std::nullopt;
  return static_cast<Opcode>(found - table.begin());
}

Opcode addToTable(const OpInfo& info) {
  Opcode opcode = opcodeNamed("").value();
  table[static_cast<size_t>(opcode)] = withEffects(info);
  return opcode;
}

}  // namespace unweave::ir
