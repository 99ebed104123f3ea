// How attributes are written, for the printer and the parser.
#pragma once

#include <utility>

#include "ir/IR.h"

namespace unweave::ir {

inline constexpr std::pair<std::string_view, flag::Set> kFlagNames[] = {
    {"nsw", flag::NoSignedWrap},       {"contract", flag::Contract},    {"approx", flag::Approximate},
    {"volatile", flag::Volatile},      {"zeroed", flag::Zeroed},        {"transposed", flag::Transposed},
    {"recomputed", flag::Recomputed},  {"gradient", flag::Gradient},    {"summed", flag::Summed},
    {"evaluated", flag::Evaluated},    {"on_host", flag::OnHost},       {"shadow", flag::Shadow},
    {"block_scope", flag::BlockScope}, {"mean_slope", flag::MeanSlope}, {"awaits", flag::Awaits},
};

inline constexpr std::pair<std::string_view, int64_t Attributes::*> kNumberNames[] = {
    {"axis", &Attributes::axis},     {"scale", &Attributes::scale}, {"bound", &Attributes::bound},
    {"stride", &Attributes::stride}, {"align", &Attributes::align},
};

constexpr bool isNameCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '.';
}

}  // namespace unweave::ir
