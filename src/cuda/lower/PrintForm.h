// The last form of a function, which is only for printing. No other pass can follow it:
//  - A loop is tested before each iteration. The first operand of its yield is that test, made of pure operations at
//    the start of its region that nothing else uses. The loop's own first operand means nothing.
//  - A load may have several results, and a store several values: they are the lanes of one vector.
//  - Arithmetic is on 32 or 64 bits.
//  - A launch comes with an empty region, and with the arguments of its printed kernel as further operands.
#pragma once

#include "ir/IR.h"

namespace unweave::cuda {

void convertToPrintForm(ir::Function& function);

/// The step that fuses the neighbouring accesses whose alignment allows it.
void fuseVectorAccesses(ir::Function& kernel);

}  // namespace unweave::cuda
