#include "frontend/normalize/Copies.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/KnownBits.h>

#include "frontend/normalize/Contents.h"

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;
using llvm::MemIntrinsic;
using llvm::Value;
using Fields = std::vector<ir::Layout::Field>;

constexpr llvm::StringLiteral HiddenPrefix = "unweave.hidden.";

/// More accesses than this become a loop.
constexpr uint64_t MaxStraightAccesses = 64;

ir::Type widestInteger(uint64_t room, llvm::Align align) {
  for (ir::Type type : {ir::Type::I32, ir::Type::I16})
    if (ir::byteSize(type) <= std::min(room, align.value())) return type;
  return ir::Type::I8;
}

/// The accesses that cover the first `size` bytes. What no whole field covers goes as integers, unless it is padding.
Fields fieldsWithin(const Contents& contents, uint64_t size, llvm::Align align) {
  Fields fields;
  uint64_t covered = 0;
  auto fillUpTo = [&](uint64_t end) {
    for (; !contents.isComplete && covered < end; covered += ir::byteSize(fields.back().type))
      fields.push_back({covered, widestInteger(end - covered, llvm::commonAlignment(align, covered))});
  };
  for (uint64_t base = 0; base < contents.start + size; base += contents.element.size) {
    for (auto [offset, type] : contents.element.fields) {
      uint64_t at = base + offset - contents.start;
      if (base + offset < contents.start + covered || at + ir::byteSize(type) > size) continue;
      fillUpTo(at);
      fields.push_back({at, type});
      covered = at + ir::byteSize(type);
    }
  }
  fillUpTo(size);
  return fields;
}

/// How many of the fields, from `first` on, make up an array.
size_t runLength(const Fields& fields, size_t first) {
  auto [offset, type] = fields[first];
  size_t count = 1;
  while (first + count < fields.size() &&
         fields[first + count] == ir::Layout::Field{offset + count * ir::byteSize(type), type})
    ++count;
  return count;
}

/// A struct of three floats repeats as often as a float does.
Contents withShortestElement(Contents contents) {
  const Fields& fields = contents.element.fields;
  if (fields.empty() || runLength(fields, 0) * ir::byteSize(fields[0].type) != contents.element.size) return contents;
  return {ir::Layout::of(fields[0].type), contents.start % ir::byteSize(fields[0].type), contents.isComplete};
}

class Expander {
 public:
  explicit Expander(MemIntrinsic& copy) : copy_(copy), builder_(&copy) {}

  void expand(const Contents& contents) {
    const auto* transfer = dyn_cast<llvm::MemTransferInst>(&copy_);
    Place start{copy_.getRawDest(), transfer ? transfer->getRawSource() : nullptr, copy_.getDestAlign().valueOrOne(),
                transfer ? transfer->getSourceAlign().valueOrOne() : copy_.getDestAlign().valueOrOne()};
    Value* size = builder_.CreateZExt(copy_.getLength(), builder_.getInt64Ty());
    if (llvm::isa<llvm::MemMoveInst>(copy_)) backwards_ = builder_.CreateICmpUGT(start.to, start.from);

    uint64_t step = contents.element.size;
    const auto* known = dyn_cast<llvm::ConstantInt>(size);
    if (known &&
        (known->getZExtValue() <= step ||
         known->getZExtValue() / step * std::max<size_t>(contents.element.fields.size(), 1) <= MaxStraightAccesses))
      return moveAll(start, fieldsWithin(contents, known->getZExtValue(), start.align()));

    // Moving bytes is right in either direction, whatever the size.
    bool isWhole = isMultipleOf(*size, step);
    if (backwards_ && !isWhole) return moveEach(start, size, 1, {{0, ir::Type::I8}});
    Value* count = builder_.CreateUDiv(size, builder_.getInt64(step));
    moveEach(start, count, step, fieldsWithin(contents, step, llvm::commonAlignment(start.align(), step)));
    if (isWhole) return;
    Place tail = advance(start, count, step);
    if (known) return moveAll(tail, fieldsWithin(contents, known->getZExtValue() % step, tail.align()));
    moveEach(tail, builder_.CreateURem(size, builder_.getInt64(step)), 1, {{0, ir::Type::I8}});
  }

 private:
  struct Place {
    llvm::Align align() const { return std::min(toAlign, fromAlign); }

    Value* to;
    Value* from;  ///< Null for a memset.
    llvm::Align toAlign, fromAlign;
  };

  bool isMultipleOf(const Value& size, uint64_t step) const {
    if (const auto* known = dyn_cast<llvm::ConstantInt>(&size)) return known->getZExtValue() % step == 0;
    const auto* product = dyn_cast<llvm::MulOperator>(&size);
    if (product && (isMultipleOf(*product->getOperand(0), step) || isMultipleOf(*product->getOperand(1), step)))
      return true;
    return llvm::isPowerOf2_64(step) &&
           llvm::computeKnownBits(&size, copy_.getDataLayout()).countMinTrailingZeros() >= llvm::Log2_64(step);
  }

  /// With a bound, the address is written as that of an element of an array in a struct, which keeps the bound.
  Value* elementAt(Value* base, Value* index, uint64_t step, uint64_t bound) {
    llvm::Type* element = llvm::ArrayType::get(builder_.getInt8Ty(), step);
    if (bound == 0) return builder_.CreateInBoundsGEP(element, base, index);
    llvm::Type* holder = llvm::StructType::get(llvm::ArrayType::get(element, bound));
    return builder_.CreateInBoundsGEP(holder, base, {builder_.getInt32(0), builder_.getInt32(0), index});
  }

  Place advance(const Place& place, Value* index, uint64_t step, uint64_t bound = 0) {
    const auto* known = dyn_cast<llvm::ConstantInt>(index);
    if (known && known->isZero()) return place;
    uint64_t grain = known ? known->getZExtValue() * step : step;
    return {elementAt(place.to, index, step, bound), place.from ? elementAt(place.from, index, step, bound) : nullptr,
            llvm::commonAlignment(place.toAlign, grain), llvm::commonAlignment(place.fromAlign, grain)};
  }

  Value* read(const Place& place, ir::Type scalar) {
    llvm::Type* type = llvmType(scalar, copy_.getContext());
    if (place.from) return builder_.CreateAlignedLoad(type, place.from, place.fromAlign, copy_.isVolatile());
    unsigned bits = ir::bitWidth(scalar);
    Value* byte = builder_.CreateZExt(llvm::cast<llvm::MemSetInst>(copy_).getValue(), builder_.getIntNTy(bits));
    return builder_.CreateBitOrPointerCast(
        builder_.CreateMul(byte, builder_.getInt(llvm::APInt::getSplat(bits, {8, 1}))), type);
  }

  /// Reads everything before it writes anything, except for long arrays.
  void moveAll(const Place& start, const Fields& fields) {
    std::vector<std::pair<Place, Value*>> writes;
    for (size_t i = 0; i < fields.size(); ++i) {
      auto [offset, type] = fields[i];
      Place place = advance(start, builder_.getInt64(offset), 1);
      size_t run = backwards_ ? 1 : runLength(fields, i);
      if (run > MaxStraightAccesses) {
        moveEach(place, builder_.getInt64(run), ir::byteSize(type), {{0, type}}, run);
        i += run - 1;
      } else {
        writes.emplace_back(place, read(place, type));
      }
    }
    for (const auto& [place, value] : writes)
      builder_.CreateAlignedStore(value, place.to, place.toAlign, copy_.isVolatile());
  }

  /// Loops over `count` elements of `step` bytes.
  void moveEach(const Place& start, Value* count, uint64_t step, const Fields& fields, uint64_t bound = 0) {
    llvm::BasicBlock* before = builder_.GetInsertBlock();
    llvm::BasicBlock* after = before->splitBasicBlock(builder_.GetInsertPoint());
    llvm::BasicBlock* body = llvm::BasicBlock::Create(copy_.getContext(), "", before->getParent(), after);
    before->getTerminator()->eraseFromParent();
    builder_.SetInsertPoint(before);
    builder_.CreateCondBr(builder_.CreateICmpSLT(builder_.getInt64(0), count), body, after);

    builder_.SetInsertPoint(body);
    llvm::PHINode* done = builder_.CreatePHI(builder_.getInt64Ty(), 2);
    Value* next = builder_.CreateNSWAdd(done, builder_.getInt64(1));
    llvm::Instruction* latch = builder_.CreateCondBr(builder_.CreateICmpSLT(next, count), body, after);
    done->addIncoming(builder_.getInt64(0), before);
    done->addIncoming(next, body);

    builder_.SetInsertPoint(latch);
    Value* index = backwards_ ? builder_.CreateSelect(backwards_, builder_.CreateSub(count, next), done) : done;
    moveAll(advance(start, index, step, bound), fields);
    builder_.SetInsertPoint(&after->front());
  }

  MemIntrinsic& copy_;
  llvm::IRBuilder<> builder_;
  /// Of a memmove: whether it must start at the end.
  Value* backwards_ = nullptr;
};

void hide(llvm::CallInst& copy) {
  std::string name = (HiddenPrefix + copy.getCalledFunction()->getName()).str();
  copy.setCalledFunction(copy.getModule()->getOrInsertFunction(name, copy.getFunctionType()));
}

void expand(MemIntrinsic& copy, const Contents& contents) {
  Expander(copy).expand(withShortestElement(contents));
  copy.eraseFromParent();
}

}  // namespace

std::vector<MemIntrinsic*> revealCopies(llvm::Function& function) {
  std::vector<MemIntrinsic*> copies;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* call = dyn_cast<llvm::CallInst>(&instruction);
    llvm::StringRef callee = call ? call->getCalledOperand()->getName() : "";
    if (callee.consume_front(HiddenPrefix)) call->setCalledFunction(function.getParent()->getFunction(callee));
    if (auto* copy = dyn_cast<MemIntrinsic>(&instruction)) copies.push_back(copy);
  }
  return copies;
}

bool isHiddenCopy(const llvm::Instruction& instruction) {
  const auto* call = dyn_cast<llvm::CallInst>(&instruction);
  return call && call->getCalledOperand()->getName().starts_with(HiddenPrefix);
}

bool expandTypedCopies(Program& program, CopyFilter wanted) {
  bool changed = false;
  for (MemIntrinsic* copy : revealCopies(program.kernel())) {
    std::optional<Contents> contents = contentsOf(*copy, program);
    if (contents && wanted && !wanted(*copy, *contents)) contents.reset();
    contents ? expand(*copy, *contents) : hide(*copy);
    changed |= contents.has_value();
  }
  return changed;
}

void expandAllCopies(Program& program) {
  for (MemIntrinsic* copy : revealCopies(program.kernel())) {
    Contents integers{{llvm::isa<llvm::ConstantInt>(copy->getLength()) ? 4u : 1u}};
    expand(*copy, contentsOf(*copy, program).value_or(integers));
  }
}

}  // namespace unweave::frontend
