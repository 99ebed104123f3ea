#include "cpu/emit/LlvmBuilder.h"

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/LowerAtomic.h>

#include <algorithm>
#include <map>

namespace unweave::cpu {

using ir::Opcode;
using ir::Type;

struct LlvmBuilder::State {
  llvm::LLVMContext context;
  llvm::Module module{"unweave", context};
  llvm::IRBuilder<> builder{context};
  llvm::Function* function = nullptr;

  llvm::BasicBlock* addBlock() { return llvm::BasicBlock::Create(context, "", function); }

  llvm::AllocaInst* allocate(llvm::Type* type) {
    llvm::BasicBlock& entry = function->getEntryBlock();
    return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  }

  llvm::Type* typeOf(Type type, unsigned lanes) {
    llvm::Type* element = type == Type::F32   ? builder.getFloatTy()
                          : type == Type::F64 ? builder.getDoubleTy()
                                              : builder.getIntNTy(bitWidth(type));
    return lanes == 0 ? element : llvm::FixedVectorType::get(element, lanes);
  }

  /// The type of a term's value.
  llvm::Type* heldTypeOf(Type type, unsigned lanes) {
    return typeOf(type == Type::Bool && lanes != 0 ? Type::I32 : type, lanes);
  }

  llvm::Value* pointerTo(Term address) { return builder.CreateIntToPtr(address.value, builder.getPtrTy()); }
};

namespace {

using Instruction = llvm::Instruction;
using Predicate = llvm::CmpInst::Predicate;
using Rmw = llvm::AtomicRMWInst;
namespace intrinsic = llvm::Intrinsic;

// clang-format off
const std::map<Opcode, Instruction::BinaryOps> kBinaryOps = {
    {Opcode::Add, Instruction::Add},   {Opcode::Sub, Instruction::Sub},   {Opcode::Mul, Instruction::Mul},
    {Opcode::SDiv, Instruction::SDiv}, {Opcode::UDiv, Instruction::UDiv}, {Opcode::SRem, Instruction::SRem},
    {Opcode::URem, Instruction::URem}, {Opcode::And, Instruction::And},   {Opcode::Or, Instruction::Or},
    {Opcode::Xor, Instruction::Xor},   {Opcode::Shl, Instruction::Shl},   {Opcode::LShr, Instruction::LShr},
    {Opcode::AShr, Instruction::AShr}, {Opcode::FAdd, Instruction::FAdd}, {Opcode::FSub, Instruction::FSub},
    {Opcode::FMul, Instruction::FMul}, {Opcode::FDiv, Instruction::FDiv}};

const std::map<Opcode, Predicate> kPredicates = {
    {Opcode::Eq, Predicate::ICMP_EQ},   {Opcode::Ne, Predicate::ICMP_NE},   {Opcode::SLt, Predicate::ICMP_SLT},
    {Opcode::SLe, Predicate::ICMP_SLE}, {Opcode::ULt, Predicate::ICMP_ULT}, {Opcode::ULe, Predicate::ICMP_ULE},
    {Opcode::FEq, Predicate::FCMP_OEQ}, {Opcode::FNe, Predicate::FCMP_UNE}, {Opcode::FLt, Predicate::FCMP_OLT},
    {Opcode::FLe, Predicate::FCMP_OLE}};

const std::map<Opcode, intrinsic::ID> kIntrinsics = {
    {Opcode::SMin, intrinsic::smin},      {Opcode::SMax, intrinsic::smax},
    {Opcode::UMin, intrinsic::umin},      {Opcode::UMax, intrinsic::umax},
    {Opcode::PopCount, intrinsic::ctpop}, {Opcode::BitReverse, intrinsic::bitreverse},
    {Opcode::Fma, intrinsic::fma},        {Opcode::FAbs, intrinsic::fabs},
    {Opcode::Sqrt, intrinsic::sqrt},      {Opcode::CopySign, intrinsic::copysign},
    {Opcode::Floor, intrinsic::floor},    {Opcode::Ceil, intrinsic::ceil},
    {Opcode::FTrunc, intrinsic::trunc},   {Opcode::Rint, intrinsic::roundeven},
    {Opcode::Round, intrinsic::round}};

const std::map<Opcode, Instruction::CastOps> kCasts = {
    {Opcode::Trunc, Instruction::Trunc},     {Opcode::ZExt, Instruction::ZExt},
    {Opcode::SExt, Instruction::SExt},       {Opcode::Bitcast, Instruction::BitCast},
    {Opcode::SToF, Instruction::SIToFP},     {Opcode::UToF, Instruction::UIToFP},
    {Opcode::FToS, Instruction::FPToSI},     {Opcode::FToU, Instruction::FPToUI},
    {Opcode::PtrToInt, Instruction::BitCast}, {Opcode::IntToPtr, Instruction::BitCast}};

const std::map<Opcode, Rmw::BinOp> kAtomics = {
    {Opcode::AtomicAdd, Rmw::Add},      {Opcode::AtomicExchange, Rmw::Xchg}, {Opcode::AtomicSMin, Rmw::Min},
    {Opcode::AtomicSMax, Rmw::Max},     {Opcode::AtomicUMin, Rmw::UMin},     {Opcode::AtomicUMax, Rmw::UMax},
    {Opcode::AtomicAnd, Rmw::And},      {Opcode::AtomicOr, Rmw::Or},         {Opcode::AtomicXor, Rmw::Xor},
    {Opcode::AtomicInc, Rmw::UIncWrap}, {Opcode::AtomicDec, Rmw::UDecWrap}};
// clang-format on

Rmw::BinOp atomicKind(Opcode opcode, Type type) {
  return opcode == Opcode::AtomicAdd && isFloat(type) ? Rmw::FAdd : kAtomics.at(opcode);
}

llvm::IRBuilder<>& builderOf(Term term) { return term.code->state().builder; }

/// A term's value as LLVM's instructions take it, with one bit for each lane of a Bool.
llvm::Value* unwrap(Term term) {
  return term.type == Type::Bool && term.isVector() ? builderOf(term).CreateIsNeg(term.value) : term.value;
}

Term wrap(LlvmBuilder& code, llvm::Value* value, Type type) {
  auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  unsigned lanes = vector ? vector->getNumElements() : 0;
  if (type == Type::Bool) value = code.state().builder.CreateSExt(value, code.state().heldTypeOf(type, lanes));
  return {&code, value, type == Type::Ptr ? Type::I64 : type, lanes};
}

bool isNull(Term term) {
  auto* constant = llvm::dyn_cast<llvm::Constant>(term.value);
  return constant && constant->isNullValue();
}

llvm::Value* multiplyHigh(Term a, Term b, bool isSigned) {
  llvm::IRBuilder<>& builder = builderOf(a);
  llvm::Value *x = unwrap(a), *y = unwrap(b);
  llvm::Type* wide = x->getType()->getWithNewBitWidth(2 * bitWidth(a.type));
  llvm::Value* product =
      builder.CreateMul(builder.CreateIntCast(x, wide, isSigned), builder.CreateIntCast(y, wide, isSigned));
  return builder.CreateTrunc(builder.CreateLShr(product, bitWidth(a.type)), x->getType());
}

/// Halves are held as integers, which LLVM moves without a thought for what the processor can compute with.
Term widenHalf(Term half) {
  if (half.type == Type::BF16) {
    Term bits = half.cast(Opcode::ZExt, Type::I32);
    return (bits << 16).cast(Opcode::Bitcast, Type::F32);
  }
  llvm::IRBuilder<>& builder = builderOf(half);
  llvm::Value* number = builder.CreateBitCast(half.value, half.value->getType()->getWithNewType(builder.getHalfTy()));
  return wrap(*half.code, builder.CreateFPExt(number, half.code->state().typeOf(Type::F32, half.lanes)), Type::F32);
}

Term roundToHalf(Term x, Type type) {
  if (type == Type::BF16) {
    Term bits = x.cast(Opcode::Bitcast, Type::I32);
    auto upper = [](Term word) { return apply(Opcode::LShr, {word, word.like(16)}); };
    Term nearest = upper(bits + bits.like(0x7fff) + (upper(bits) & bits.like(1)));
    return select(equal(x, x), nearest, bits.like(0x7fff)).cast(Opcode::Trunc, type);
  }
  llvm::IRBuilder<>& builder = builderOf(x);
  llvm::Value* number = builder.CreateFPTrunc(x.value, x.value->getType()->getWithNewType(builder.getHalfTy()));
  return wrap(*x.code, builder.CreateBitCast(number, x.code->state().typeOf(type, x.lanes)), type);
}

}  // namespace

bool Term::isAllOnes() const {
  auto* constant = llvm::dyn_cast<llvm::Constant>(value);
  return constant && constant->isAllOnesValue();
}

std::vector<int> Term::constantLanes() const {
  std::vector<int> elements;
  auto* constant = llvm::dyn_cast<llvm::Constant>(value);
  for (unsigned i = 0; constant && i < lanes; ++i) {
    auto* element = llvm::dyn_cast_or_null<llvm::ConstantInt>(constant->getAggregateElement(i));
    if (!element) return {};
    elements.push_back(static_cast<int>(element->getSExtValue()));
  }
  return elements;
}

unsigned Term::bytes() const {
  return !isVector() ? byteSize(type) : lanes * (type == Type::Bool ? 4 : byteSize(type));
}

Term Term::cast(Opcode opcode, Type to) const {
  llvm::IRBuilder<>& builder = builderOf(*this);
  llvm::Type* target = code->state().typeOf(to, lanes);
  if (opcode == Opcode::FloatCast && isHalf(type)) return widenHalf(*this);
  if (opcode == Opcode::FloatCast && isHalf(to)) return roundToHalf(*this, to);
  if (opcode == Opcode::FloatCast) return wrap(*code, builder.CreateFPCast(value, target), to);
  return wrap(*code, builder.CreateCast(kCasts.at(opcode), unwrap(*this), target), to);
}

Term Term::resize(Type to, bool isSigned) const {
  if (to == type) return *this;
  return cast(bitWidth(to) < bitWidth(type) ? Opcode::Trunc : isSigned ? Opcode::SExt : Opcode::ZExt, to);
}

Term Term::reinterpret(Type to) const {
  return wrap(*code, builderOf(*this).CreateBitCast(value, code->state().typeOf(to, bytes() / byteSize(to))), to);
}

Term Term::broadcast(unsigned count) const {
  if (isVector() || count == 0) return *this;
  llvm::Value* element = type == Type::Bool ? resize(Type::I32, true).value : value;
  return {code, builderOf(*this).CreateVectorSplat(count, element), type, count};
}

Term Term::lane(unsigned index) const {
  return isVector() ? wrap(*code, builderOf(*this).CreateExtractElement(unwrap(*this), index), type) : *this;
}

Term Term::permute(std::span<const int> sources) const {
  llvm::SmallVector<int> indices(sources.begin(), sources.end());
  for (int& index : indices) index = index < 0 ? static_cast<int>(lanes) : index;
  llvm::Value* zeros = llvm::Constant::getNullValue(value->getType());
  return {code, builderOf(*this).CreateShuffleVector(value, zeros, indices), type, unsigned(sources.size())};
}

Term Term::slice(unsigned first, unsigned count, unsigned step) const {
  return permute(llvm::createStrideMask(first, step, count));
}

Term Term::toBits() const {
  if (std::vector<int> known = constantLanes(); !known.empty()) {
    int64_t bits = 0;
    for (unsigned i = 0; i < lanes; ++i) bits |= int64_t{known[i] < 0} << i;
    return code->i32(bits);
  }
  llvm::IRBuilder<>& builder = builderOf(*this);
  llvm::Value* bits = builder.CreateBitCast(unwrap(*this), builder.getIntNTy(lanes));
  return wrap(*code, builder.CreateZExt(bits, builder.getInt32Ty()), Type::I32);
}

void broadcastTogether(std::span<Term> terms) {
  unsigned lanes = std::ranges::max(terms, {}, &Term::lanes).lanes;
  for (Term& term : terms) term = term.broadcast(lanes);
}

Term apply(Opcode opcode, std::vector<Term> operands) {
  broadcastTogether(operands);
  Term a = operands.front(), b = operands.back();
  llvm::IRBuilder<>& builder = builderOf(a);
  auto held = [&](llvm::Value* value) { return Term{a.code, value, a.type, a.lanes}; };
  auto result = [&](llvm::Value* value) { return wrap(*a.code, value, a.type); };
  switch (opcode) {
    case Opcode::And: return a.isAllOnes() ? b : b.isAllOnes() ? a : held(builder.CreateAnd(a.value, b.value));
    case Opcode::Or:
    case Opcode::Xor: return held(builder.CreateBinOp(kBinaryOps.at(opcode), a.value, b.value));
    case Opcode::Not: return held(builder.CreateNot(a.value));
    case Opcode::FNeg: return held(builder.CreateFNeg(a.value));
    case Opcode::SMulHigh:
    case Opcode::UMulHigh: return result(multiplyHigh(a, b, opcode == Opcode::SMulHigh));
    case Opcode::LeadingZeros:
      return result(builder.CreateBinaryIntrinsic(intrinsic::ctlz, unwrap(a), builder.getFalse()));
    default: break;
  }
  llvm::SmallVector<llvm::Value*> values;
  for (Term operand : operands) values.push_back(unwrap(operand));
  if (kPredicates.contains(opcode))
    return wrap(*a.code, builder.CreateCmp(kPredicates.at(opcode), values[0], values[1]), Type::Bool);
  if (kBinaryOps.contains(opcode)) return result(builder.CreateBinOp(kBinaryOps.at(opcode), values[0], values[1]));
  return result(builder.CreateIntrinsic(kIntrinsics.at(opcode), {values[0]->getType()}, values));
}

Term select(Term condition, Term ifTrue, Term ifFalse) {
  std::array choices = {ifTrue.broadcast(condition.lanes), ifFalse};
  broadcastTogether(choices);
  auto [a, b] = choices;
  if (condition.isAllOnes()) return a;
  if (a.type == Type::Bool && condition.isVector()) return (condition & a) | (~condition & b);
  if (condition.isVector() && bitWidth(a.type) == 32 && isNull(b)) {
    Term bits = {a.code, builderOf(a).CreateAnd(a.cast(Opcode::Bitcast, Type::I32).value, condition.value), Type::I32,
                 a.lanes};
    return bits.cast(Opcode::Bitcast, a.type);
  }
  return {a.code, builderOf(a).CreateSelect(unwrap(condition), a.value, b.value), a.type, a.lanes};
}

Term equal(Term a, Term b) { return apply(isFloat(a.type) ? Opcode::FEq : Opcode::Eq, {a, b}); }

Term trailingZeros(Term nonZero) {
  llvm::IRBuilder<>& builder = builderOf(nonZero);
  return wrap(*nonZero.code, builder.CreateBinaryIntrinsic(intrinsic::cttz, nonZero.value, builder.getTrue()),
              nonZero.type);
}

Term concatenate(const std::vector<Term>& parts) {
  Term first = parts.front();
  if (parts.size() == 1) return first.broadcast(1);
  llvm::SmallVector<llvm::Value*> values;
  for (Term part : parts) values.push_back(part.broadcast(1).value);
  return wrap(*first.code, llvm::concatenateVectors(builderOf(first), values), first.type);
}

Variable::Variable(Term initial) : slot_(initial) {
  slot_.value = initial.code->state().allocate(initial.value->getType());
  set(initial);
}

Term Variable::get() const {
  Term term = slot_;
  term.value = builderOf(slot_).CreateLoad(slot_.code->state().heldTypeOf(slot_.type, slot_.lanes), slot_.value);
  return term;
}

void Variable::set(Term term) const { builderOf(slot_).CreateStore(term.broadcast(slot_.lanes).value, slot_.value); }

LlvmBuilder::LlvmBuilder() : state_(std::make_unique<State>()) {
  llvm::IRBuilder<>& builder = state_->builder;
  auto* type = llvm::FunctionType::get(builder.getInt32Ty(), {builder.getInt64Ty()}, false);
  state_->function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, kFunctionName, state_->module);
  state_->function->addFnAttr(llvm::Attribute::NoUnwind);
  builder.SetInsertPoint(state_->addBlock());
}

LlvmBuilder::~LlvmBuilder() = default;

llvm::Module& LlvmBuilder::module() const { return state_->module; }

Term LlvmBuilder::argument() { return wrap(*this, state_->function->getArg(0), Type::I64); }

Term LlvmBuilder::constant(Type type, ir::Bits bits) {
  llvm::Constant* integer = state_->builder.getIntN(bitWidth(type), ir::truncated(bits, type));
  return wrap(*this, state_->builder.CreateBitCast(integer, state_->typeOf(type, 0)), type);
}

Term LlvmBuilder::ramp(Type type, unsigned lanes, int64_t step) {
  llvm::SmallVector<llvm::Constant*> elements;
  for (uint64_t lane = 0; lane < lanes; ++lane)
    elements.push_back(llvm::cast<llvm::Constant>(constant(type, lane * step).value));
  return wrap(*this, llvm::ConstantVector::get(elements), type);
}

Term LlvmBuilder::callPure(const char* symbol, const std::vector<Term>& arguments) {
  auto values = llvm::map_to_vector(arguments, [](Term argument) { return argument.value; });
  auto types = llvm::map_to_vector(values, [](llvm::Value* value) { return value->getType(); });
  auto* type = llvm::FunctionType::get(types[0], types, false);
  llvm::CallInst* result = state_->builder.CreateCall(state_->module.getOrInsertFunction(symbol, type), values);
  result->setDoesNotAccessMemory();
  result->setDoesNotThrow();
  result->addFnAttr(llvm::Attribute::WillReturn);
  return wrap(*this, result, arguments[0].type);
}

Term LlvmBuilder::call(Term function, const std::vector<Term>& arguments) {
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::SmallVector<llvm::Value*> values;
  for (Term argument : arguments) values.push_back(argument.resize(Type::I64, false).value);
  llvm::SmallVector<llvm::Type*> types(values.size(), builder.getInt64Ty());
  llvm::Value* callee = state_->pointerTo(function);
  return wrap(*this, builder.CreateCall(llvm::FunctionType::get(builder.getInt64Ty(), types, false), callee, values),
              Type::I64);
}

Term LlvmBuilder::stackMemory(unsigned bytes) {
  llvm::AllocaInst* memory = state_->allocate(llvm::ArrayType::get(state_->builder.getInt8Ty(), bytes));
  memory->setAlignment(llvm::Align(32));
  llvm::IRBuilder<> after(memory->getParent(), std::next(memory->getIterator()));
  return wrap(*this, after.CreatePtrToInt(memory, after.getInt64Ty()), Type::I64);
}

Term LlvmBuilder::load(Type type, Term address, unsigned lanes) {
  if (type == Type::Bool && lanes == 0) return isNonZero(load(Type::I8, address));
  llvm::Value* value =
      state_->builder.CreateAlignedLoad(state_->heldTypeOf(type, lanes), state_->pointerTo(address), llvm::Align(1));
  return {this, value, type == Type::Ptr ? Type::I64 : type, lanes};
}

Term LlvmBuilder::loadConstant(Type type, Term address) {
  Term loaded = load(type == Type::Bool ? Type::I8 : type, address);
  llvm::MDNode* flag = llvm::MDNode::get(state_->builder.getContext(), {});
  llvm::cast<llvm::LoadInst>(loaded.value)->setMetadata(llvm::LLVMContext::MD_invariant_load, flag);
  return type == Type::Bool ? isNonZero(loaded) : loaded;
}

void LlvmBuilder::store(Term address, Term term) {
  if (term.type == Type::Bool && !term.isVector()) term = term.resize(Type::I8, false);
  state_->builder.CreateAlignedStore(term.value, state_->pointerTo(address), llvm::Align(1));
}

void LlvmBuilder::storeNonTemporal(Term address, Term vector, unsigned alignment) {
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::MDNode* flag = llvm::MDNode::get(state_->context, llvm::ConstantAsMetadata::get(builder.getInt32(1)));
  builder.CreateAlignedStore(vector.value, state_->pointerTo(address), llvm::Align(alignment))
      ->setMetadata(llvm::LLVMContext::MD_nontemporal, flag);
}

Term LlvmBuilder::maskedLoad(Type type, Term address, Term mask) {
  if (mask.isAllOnes()) return load(type, address, mask.lanes);
  llvm::Type* vector = state_->typeOf(type, mask.lanes);
  llvm::Value* loaded = state_->builder.CreateMaskedLoad(vector, state_->pointerTo(address), llvm::Align(1),
                                                         unwrap(mask), llvm::Constant::getNullValue(vector));
  return wrap(*this, loaded, type);
}

void LlvmBuilder::maskedStore(Term address, Term term, Term mask) {
  state_->builder.CreateMaskedStore(term.value, state_->pointerTo(address), llvm::Align(1), unwrap(mask));
}

Term LlvmBuilder::gather(Type type, Term base, Term offsets, Term mask) {
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::Type* vector = state_->typeOf(type, mask.lanes);
  llvm::Value* pointers = builder.CreatePtrAdd(state_->pointerTo(base), offsets.value);
  llvm::Value* zeros = llvm::Constant::getNullValue(vector);
  return wrap(*this, builder.CreateMaskedGather(vector, pointers, llvm::Align(1), unwrap(mask), zeros), type);
}

/// The first level of the cache is too small for the rows in use and the next ones too.
void LlvmBuilder::prefetch(Term address) {
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::Value *read = builder.getInt32(0), *secondLevel = builder.getInt32(2), *data = builder.getInt32(1);
  builder.CreateIntrinsic(intrinsic::prefetch, {builder.getPtrTy()},
                          {state_->pointerTo(address), read, secondLevel, data});
}

void LlvmBuilder::zeroMemory(Term address, uint64_t bytes) {
  state_->builder.CreateMemSet(state_->pointerTo(address), state_->builder.getInt8(0), bytes, llvm::Align(1));
}

Term LlvmBuilder::atomic(Opcode opcode, Term address, const std::vector<Term>& operands) {
  llvm::IRBuilder<>& builder = state_->builder;
  Term value = operands[0];
  llvm::Value* pointer = state_->pointerTo(address);
  llvm::Align alignment(value.bytes());
  constexpr auto kOrder = llvm::AtomicOrdering::SequentiallyConsistent;
  if (opcode != Opcode::AtomicCas) {
    Rmw::BinOp kind = atomicKind(opcode, value.type);
    return wrap(*this, builder.CreateAtomicRMW(kind, pointer, value.value, alignment, kOrder), value.type);
  }
  llvm::Value* outcome =
      builder.CreateAtomicCmpXchg(pointer, value.value, operands[1].value, alignment, kOrder, kOrder);
  return wrap(*this, builder.CreateExtractValue(outcome, 0), value.type);
}

Term LlvmBuilder::update(Opcode opcode, Term address, const std::vector<Term>& operands) {
  Term value = operands[0], old = load(value.type, address, value.lanes);
  if (opcode == Opcode::AtomicCas) {
    store(address, select(equal(old, value), operands[1], old));
  } else {
    Rmw::BinOp kind = atomicKind(opcode, value.type);
    store(address, wrap(*this, llvm::buildAtomicRMWValue(kind, state_->builder, old.value, value.value), value.type));
  }
  return old;
}

void LlvmBuilder::fence() { state_->builder.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent); }

void LlvmBuilder::compilerFence() {
  state_->builder.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent, llvm::SyncScope::SingleThread);
}

void LlvmBuilder::ifThen(Term condition, const Body& body, Odds odds) {
  ifElse(condition, body, [] {}, odds);
}

Term LlvmBuilder::choose(Term condition, const std::function<Term()>& ifTrue, const std::function<Term()>& ifFalse,
                         Odds odds) {
  std::optional<Variable> result;
  auto keep = [&](Term term) {
    if (result) return result->set(term);
    if (term) result.emplace(term);
  };
  ifElse(condition, [&] { keep(ifTrue()); }, [&] { keep(ifFalse()); }, odds);
  return result ? result->get() : Term{};
}

void LlvmBuilder::ifElse(Term condition, const Body& ifTrue, const Body& ifFalse, Odds odds) {
  if (llvm::isa<llvm::ConstantInt>(condition.value)) return condition.isAllOnes() ? ifTrue() : ifFalse();
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::MDBuilder metadata(state_->context);
  llvm::MDNode* weights = odds == Odds::Likely     ? metadata.createLikelyBranchWeights()
                          : odds == Odds::Unlikely ? metadata.createUnlikelyBranchWeights()
                                                   : nullptr;
  llvm::BasicBlock *whenTrue = state_->addBlock(), *whenFalse = state_->addBlock(), *after = state_->addBlock();
  builder.CreateCondBr(condition.value, whenTrue, whenFalse, weights);
  for (auto [block, body] : {std::pair{whenTrue, &ifTrue}, std::pair{whenFalse, &ifFalse}}) {
    block->moveAfter(builder.GetInsertBlock());
    builder.SetInsertPoint(block);
    (*body)();
    builder.CreateBr(after);
  }
  after->moveAfter(builder.GetInsertBlock());
  builder.SetInsertPoint(after);
}

void LlvmBuilder::repeat(const std::function<Term()>& body) {
  llvm::IRBuilder<>& builder = state_->builder;
  llvm::BasicBlock* start = state_->addBlock();
  builder.CreateBr(start);
  builder.SetInsertPoint(start);
  Term again = body();
  llvm::BasicBlock* after = state_->addBlock();
  builder.CreateCondBr(again.value, start, after);
  builder.SetInsertPoint(after);
}

void LlvmBuilder::leave(Term result) {
  finish(result);
  state_->builder.SetInsertPoint(state_->addBlock());
}

void LlvmBuilder::finish(Term result) { state_->builder.CreateRet(result.value); }

}  // namespace unweave::cpu
