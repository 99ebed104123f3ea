#include "cpu/math/MathValue.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

namespace unweave::cpu {
namespace {

using LlvmValues = llvm::SmallVector<llvm::Value*, 4>;

/// Zero for a scalar.
unsigned lanesOf(llvm::Value* value) {
  auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector ? vector->getNumElements() : 0;
}

llvm::Type* floatTypeLike(llvm::IRBuilderBase& builder, llvm::Type* integer) {
  return integer->getWithNewType(integer->getScalarSizeInBits() == 32 ? builder.getFloatTy() : builder.getDoubleTy());
}

/// The shuffle mask first, first + 1, ..., which starts again after `period` lanes.
llvm::SmallVector<int> run(unsigned first, unsigned count, unsigned period = ~0u) {
  llvm::SmallVector<int> mask;
  for (unsigned i = 0; i < count; ++i) mask.push_back(static_cast<int>(first + i % period));
  return mask;
}

/// Emits the calls of one routine, on operands of any number of lanes.
class Caller {
 public:
  Caller(llvm::IRBuilderBase& builder, Routine routine, const std::vector<int>& tags)
      : builder_(builder), routine_(routine), tags_(tags) {}

  llvm::Value* call(const LlvmValues& operands) const {
    unsigned lanes = lanesOf(operands[0]);
    if (routine_.lanes == 1) return lanes == 0 ? once(operands) : laneByLane(operands);
    if (lanes == routine_.lanes) return once(operands);
    return lanes < routine_.lanes ? padded(operands) : inHalves(operands);
  }

 private:
  llvm::Value* once(LlvmValues arguments) const {
    for (int tag : tags_) arguments.push_back(builder_.getInt32(tag));
    llvm::SmallVector<llvm::Type*> types;
    for (llvm::Value* argument : arguments) types.push_back(argument->getType());
    llvm::Module& module = *builder_.GetInsertBlock()->getModule();
    auto* type = llvm::FunctionType::get(types[0], types, false);
    llvm::CallInst* result = builder_.CreateCall(module.getOrInsertFunction(routine_.symbol, type), arguments);
    result->setDoesNotAccessMemory();
    result->setDoesNotThrow();
    result->addFnAttr(llvm::Attribute::WillReturn);
    return result;
  }

  template <class Change>
  llvm::Value* callOn(LlvmValues operands, Change change) const {
    for (llvm::Value*& operand : operands) operand = change(operand);
    return call(operands);
  }

  llvm::Value* laneByLane(const LlvmValues& operands) const {
    llvm::Value* result = operands[0];
    for (uint64_t lane = 0; lane < lanesOf(result); ++lane) {
      llvm::Value* one = callOn(operands, [&](llvm::Value* all) { return builder_.CreateExtractElement(all, lane); });
      result = builder_.CreateInsertElement(result, one, lane);
    }
    return result;
  }

  llvm::Value* padded(const LlvmValues& operands) const {
    unsigned lanes = lanesOf(operands[0]);
    llvm::Value* result = callOn(operands, [&](llvm::Value* few) {
      return lanes == 0 ? builder_.CreateVectorSplat(routine_.lanes, few)
                        : builder_.CreateShuffleVector(few, run(0, routine_.lanes, lanes));
    });
    return lanes == 0 ? builder_.CreateExtractElement(result, uint64_t{0})
                      : builder_.CreateShuffleVector(result, run(0, lanes));
  }

  llvm::Value* inHalves(const LlvmValues& operands) const {
    unsigned lanes = lanesOf(operands[0]);
    auto half = [&](unsigned first) {
      return callOn(operands,
                    [&](llvm::Value* all) { return builder_.CreateShuffleVector(all, run(first, lanes / 2)); });
    };
    llvm::Value* low = half(0);
    return builder_.CreateShuffleVector(low, half(lanes / 2), run(0, lanes));
  }

  llvm::IRBuilderBase& builder_;
  Routine routine_;
  const std::vector<int>& tags_;
};

}  // namespace

bool MathValue::isSingle() const { return value_->getType()->getScalarType()->isFloatTy(); }

MathValue MathValue::like(double number) const {
  llvm::Type* type = value_->getType();
  return with(type->isFPOrFPVectorTy() ? llvm::ConstantFP::get(type, number)
                                       : llvm::ConstantInt::getSigned(type, static_cast<int64_t>(number)));
}

MathValue MathValue::bits() const {
  llvm::Type* type = value_->getType();
  return with(builder_->CreateBitCast(value_, type->getWithNewType(builder_->getIntNTy(type->getScalarSizeInBits()))));
}

MathValue MathValue::fromBits() const {
  return with(builder_->CreateBitCast(value_, floatTypeLike(*builder_, value_->getType())));
}

MathValue MathValue::toFloat() const {
  return with(builder_->CreateSIToFP(value_, floatTypeLike(*builder_, value_->getType())));
}

MathValue MathValue::toSingle() const {
  return with(builder_->CreateFPCast(value_, value_->getType()->getWithNewType(builder_->getFloatTy())));
}

MathValue MathValue::toDouble() const {
  return with(builder_->CreateFPCast(value_, value_->getType()->getWithNewType(builder_->getDoubleTy())));
}

MathValue MathValue::apply(Operation operation, MathValue other) const {
  llvm::IRBuilderBase& at = *builder_;
  llvm::Value *a = value_, *b = other.value_;
  bool floats = a->getType()->isFPOrFPVectorTy();
  switch (operation) {
    case Operation::Add: return with(floats ? at.CreateFAdd(a, b) : at.CreateAdd(a, b));
    case Operation::Subtract: return with(floats ? at.CreateFSub(a, b) : at.CreateSub(a, b));
    case Operation::Multiply: return with(floats ? at.CreateFMul(a, b) : at.CreateMul(a, b));
    case Operation::Divide: return with(floats ? at.CreateFDiv(a, b) : at.CreateSDiv(a, b));
    case Operation::Less: return with(floats ? at.CreateFCmpOLT(a, b) : at.CreateICmpSLT(a, b));
    case Operation::LessOrEqual: return with(floats ? at.CreateFCmpOLE(a, b) : at.CreateICmpSLE(a, b));
    case Operation::Equal: return with(floats ? at.CreateFCmpOEQ(a, b) : at.CreateICmpEQ(a, b));
    case Operation::And: return with(at.CreateAnd(a, b));
    case Operation::Or: return with(at.CreateOr(a, b));
    case Operation::Xor: return with(at.CreateXor(a, b));
    case Operation::Left: return with(at.CreateShl(a, b));
    case Operation::Right: return with(at.CreateAShr(a, b));
  }
  llvm_unreachable("every operation has a case");
}

MathValue MathValue::operator-() const { return with(builder_->CreateFNeg(value_)); }
MathValue MathValue::operator!() const { return with(builder_->CreateNot(value_)); }

MathValue select(MathValue condition, MathValue ifTrue, MathValue ifFalse) {
  return condition.with(condition.builder_->CreateSelect(condition.value_, ifTrue.value_, ifFalse.value_));
}

MathValue fma(MathValue a, MathValue b, MathValue c) {
  return a.with(a.builder_->CreateFMA(a.value_, b.value_, c.value_));
}
MathValue abs(MathValue x) { return x.with(x.builder_->CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x.value_)); }
MathValue sqrt(MathValue x) { return x.with(x.builder_->CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x.value_)); }
MathValue rint(MathValue x) { return x.with(x.builder_->CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, x.value_)); }
MathValue copysign(MathValue size, MathValue sign) {
  return size.with(size.builder_->CreateCopySign(size.value_, sign.value_));
}

MathValue selectRarely(MathValue condition, const std::function<MathValue()>& ifTrue, MathValue ifFalse) {
  llvm::IRBuilderBase& at = *condition.builder_;
  llvm::BasicBlock* usual = at.GetInsertBlock();
  llvm::BasicBlock* rare = llvm::BasicBlock::Create(at.getContext(), "math.rare", usual->getParent());
  llvm::BasicBlock* done = llvm::BasicBlock::Create(at.getContext(), "math.done", usual->getParent());
  llvm::Value* any = lanesOf(condition.value_) == 0 ? condition.value_ : at.CreateOrReduce(condition.value_);
  at.CreateCondBr(any, rare, done, llvm::MDBuilder(at.getContext()).createUnlikelyBranchWeights());

  at.SetInsertPoint(rare);
  llvm::Value* mixed = select(condition, ifTrue(), ifFalse).value_;
  rare = at.GetInsertBlock();
  at.CreateBr(done);

  at.SetInsertPoint(done);
  llvm::PHINode* result = at.CreatePHI(mixed->getType(), 2);
  result->addIncoming(ifFalse.value_, usual);
  result->addIncoming(mixed, rare);
  return condition.with(result);
}

MathValue MathValue::call(Routine routine, const std::vector<MathValue>& operands, const std::vector<int>& tags) {
  LlvmValues values;
  for (MathValue operand : operands) values.push_back(operand.value_);
  return operands[0].with(Caller(*operands[0].builder_, routine, tags).call(values));
}

}  // namespace unweave::cpu
