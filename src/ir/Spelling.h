// How attributes are written, for the printer and the parser.
#pragma once

#include <utility>

#include "ir/IR.h"

namespace unweave::ir {

inline constexpr std::pair<std::string_view, flag::Set> kFlagNames[] = {
#define FLAG(name, spelling, ...) {spelling, flag::name},
#include "ir/Flags.def"
};

inline constexpr std::pair<std::string_view, int64_t Attributes::*> kNumberNames[] = {
    {"axis", &Attributes::axis},   {"code", &Attributes::code},     {"scale", &Attributes::scale},
    {"bound", &Attributes::bound}, {"stride", &Attributes::stride}, {"align", &Attributes::align},
};

inline constexpr std::pair<std::string_view, Role::Kind> kRoleNames[] = {
    {"derivative_of", Role::DerivativeOf},
    {"extent_of", Role::ExtentOf},
    {"residual", Role::Residual},
    {"budget", Role::Budget},
};

constexpr bool isNameCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '.';
}

}  // namespace unweave::ir
