#include "autodiff/checkpoint/SpillLocals.h"

#include <algorithm>
#include <numeric>

#include "autodiff/checkpoint/Storage.h"
#include "ir/Idioms.h"

namespace unweave::autodiff {

using namespace ir;
using checkpoint::Storage;

namespace {

constexpr int64_t kLargestFrame = 64 << 10;

int64_t bytesOf(const Op* array) { return array->operand(0)->asInteger(); }

void spill(Op& array, const Storage& storage) {
  int64_t unit = std::lcm(std::max<int64_t>(array.attributes.stride, 1), std::max<int64_t>(array.attributes.align, 1));
  int64_t pitch = (bytesOf(&array) + unit - 1) / unit * unit;
  Builder host = storage.host(), at(array);
  Expr threads = Expr(host, storage.blocks()) * Expr(host, storage.threadsPerBlock());
  Op& scratch = storage.scratch(Type::I8, threads * static_cast<double>(pitch),
                                checkpoint::storageName(array.result()->name, "spilled"));
  scratch.attributes.stride = array.attributes.stride;
  scratch.attributes.flags |= array.attributes.flags & flag::Zeroed;
  Value* own = at.ptrAdd(scratch.result(), threadInGrid(at), pitch);
  own->name = array.result()->name;
  array.replaceWith({own});
}

}  // namespace

void spillLocalArrays(Function& host) {
  for (Op* launch : collect(host.body(), Opcode::Launch)) {
    std::vector<Op*> arrays = collect(launch->region(), Opcode::Local);
    std::ranges::sort(arrays, {}, bytesOf);
    int64_t frame = 0;
    for (Op* array : arrays) {
      frame += bytesOf(array);
      if (frame > kLargestFrame) spill(*array, Storage(*launch));
    }
  }
}

}  // namespace unweave::autodiff
