#include "tools/gradcheck/WideCall.h"

#include <cstring>

#include "autodiff/bits/SwapLoops.h"
#include "autodiff/bits/Unpack.h"
#include "ir/Clone.h"
#include "ir/Pass.h"
#include "rewrite/simplify/DeadCode.h"
#include "tools/gradcheck/FlatFunction.h"

namespace unweave::tools::gradcheck {

using namespace driver;

namespace {

using Kind = SourceType::Kind;

class CallWidener {
 public:
  CallWidener(const Call& call, transform::Promoted widened)
      : call_(call),
        spread_(widened.spread),
        entry_{.function = std::move(widened.function), .isKernel = call.entry().isKernel()} {}

  Call widen(const std::optional<LaunchShape>& shape) && {
    const Signature& signature = call_.entry().signature();
    for (unsigned index = signature.leaves().front()->index; index < signature.firstGlobal(); ++index)
      addParameter(index);
    for (const frontend::Global& global : call_.entry().globals())
      entry_.globals.push_back(widen(global, signature.firstGlobal() + entry_.globals.size()));
    auto compiled =
        std::make_shared<CompiledEntry>(std::move(entry_), std::make_shared<GlobalStorage>(), call_.backend());
    return {std::move(compiled), shape, arguments_};
  }

 private:
  /// A struct has become its scalars, and every pointer takes whatever array it is given.
  void addParameter(unsigned index) {
    ir::Type type = call_.entry().lowered().parameter(index)->type();
    ir::Bits bits = call_.arguments()[index].bits;
    if (type == ir::Type::Ptr) {
      entry_.parameters.push_back({.kind = Kind::Pointer, .size = sizeof(void*), .members = {SourceType()}});
      // The prepared function does not use a second name for a buffer.
      bool isUsed = call_.array(index) && call_.bufferOf(index) == index;
      arguments_.positional.push_back(isUsed ? Value(widenArray(index)) : Value(nullptr));
    } else if (ir::isFloat(type)) {
      entry_.parameters.push_back({.kind = Kind::Float, .size = sizeof(double)});
      arguments_.positional.emplace_back(ir::asDouble(bits, type));
    } else {
      entry_.parameters.push_back({.kind = Kind::Unsigned, .size = ir::byteSize(type)});
      arguments_.positional.emplace_back(bits);
    }
  }

  Array widenArray(unsigned index) const {
    const runtime::Buffer& narrow = call_.arguments()[index].buffer;
    const ir::Layout& layout = entry_.function->buffer(index).layout;
    Array array{.type = {DataType::Kind::Struct, layout.size}, .shape = {narrow.bytes * spread_ / layout.size}};
    for (const auto& [offset, type] : layout.fields)
      array.fields.push_back(
          {"", offset, {ir::isFloat(type) ? DataType::Kind::Float : DataType::Kind::Signed, byteSize(type)}});

    // The program must see the same alignment as before, since it may branch on that.
    size_t skew = reinterpret_cast<uintptr_t>(narrow.data) % MaxAlignment * spread_;
    Scratch memory = Scratch::zeroed(call_.device(), {.bytes = skew + narrow.bytes * spread_});
    memory.buffer.data += skew;
    spreadOut(index, memory.buffer.data);
    return memory.asArray(array);
  }

  frontend::Global widen(frontend::Global global, unsigned index) const {
    global.type = {.size = sizeOf(global) * spread_, .isConst = global.type.isConst, .name = global.type.name};
    global.initial.assign(global.type.size, {});
    spreadOut(index, global.initial.data());
    for (auto& relocation : global.relocations) {
      relocation.offset *= spread_;
      relocation.addend *= spread_;
    }
    return global;
  }

  void spreadOut(unsigned index, std::byte* wide) const {
    const runtime::Buffer& narrow = call_.arguments()[index].buffer;
    const ir::Layout& layout = call_.specialization().prepared().buffer(index).layout;
    for (size_t element = 0; element + layout.size <= narrow.bytes; element += layout.size)
      for (const auto& [offset, type] : layout.fields)
        std::memcpy(wide + (element + offset) * spread_, narrow.data + element + offset, ir::byteSize(type));
    writeFloats({wide, narrow.bytes * spread_}, entry_.function->buffer(index).layout, readFloats(narrow, layout));
  }

  const Call& call_;
  unsigned spread_;
  frontend::Entry entry_;
  Arguments arguments_;
};

}  // namespace

transform::Promoted widenEntry(const ir::Function& prepared) {
  FunctionPtr entry = ir::clone(prepared);
  ir::pass::run("swap-loops", autodiff::recognizeSwapLoops, *entry);
  ir::pass::run("bypass-bits", autodiff::bypassFloatBits, *entry);
  ir::pass::run("dead-code", rewrite::removeDeadCode, *entry);
  transform::Promoted promoted = transform::promoteToDouble(*entry);
  ir::pass::inspect("promote-to-double", *promoted.function);
  return promoted;
}

Call widenCall(const Call& call, const std::optional<LaunchShape>& shape, transform::Promoted widened) {
  return CallWidener(call, std::move(widened)).widen(shape);
}

}  // namespace unweave::tools::gradcheck
