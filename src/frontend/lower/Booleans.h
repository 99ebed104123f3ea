#pragma once

#include "ir/Builder.h"

namespace unweave::frontend {

/// The opposite of a condition: for a comparison of integers, the opposite comparison.
ir::Value* negate(const ir::Builder& builder, ir::Value* condition);

/// A select, or something simpler if either value is a constant Bool.
ir::Value* choose(const ir::Builder& builder, ir::Value* condition, ir::Value* ifTrue, ir::Value* ifFalse);

}  // namespace unweave::frontend
