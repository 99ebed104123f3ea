// Inline PTX that is a few plain instructions, without predicates or branches.
#pragma once

#include <optional>
#include <string_view>

#include "ir/Builder.h"

namespace unweave::frontend {

/// Builds the operations of `text`, in which $0, $1 and so on are the outputs and then the inputs. Each of `outputs`
/// holds its initial value, which may be undefined. Gives their final values, or refuses the first instruction that it
/// does not know.
ir::Values lowerPtx(std::string_view text, const ir::Values& outputs, const ir::Values& inputs,
                    const ir::Builder& builder);

}  // namespace unweave::frontend
