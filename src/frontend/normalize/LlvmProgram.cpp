#include "frontend/normalize/LlvmProgram.h"

#include <llvm/Demangle/Demangle.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Intrinsics.h>
#include <llvm/IR/Module.h>

namespace unweave::frontend {
namespace {

using ir::Opcode;
using llvm::StringRef;

constexpr char NameMark = '`';

/// The intrinsics and C functions that are not named as their operations are.
constexpr std::pair<std::string_view, Opcode> Aliases[] = {
    {"minnum", Opcode::FMin},           {"maxnum", Opcode::FMax},     {"minimumnum", Opcode::FMin},
    {"maximumnum", Opcode::FMax},       {"trunc", Opcode::FTrunc},    {"nearbyint", Opcode::Rint},
    {"roundeven", Opcode::Rint},        {"fmuladd", Opcode::Fma},     {"powi", Opcode::Pow},
    {"scalbn", Opcode::Ldexp},          {"ctpop", Opcode::PopCount},  {"ctlz", Opcode::LeadingZeros},
    {"bitreverse", Opcode::BitReverse}, {"fptosi.sat", Opcode::FToS}, {"fptoui.sat", Opcode::FToU},
};

std::optional<Opcode> opcodeOfForeign(std::string_view name) {
  for (auto [alias, opcode] : Aliases)
    if (alias == name) return opcode;
  return ir::opcodeNamed(name);
}

std::optional<Builtin> headerBuiltin(StringRef name) {
  ir::flag::Set flags = name.consume_back("_approx") ? ir::flag::Approximate : 0;
  if (name.consume_back("_block")) flags |= ir::flag::BlockScope;
  if (name.consume_back("_volatile")) flags |= ir::flag::Volatile;
  if (auto [mnemonic, type] = name.rsplit('_'); ir::typeNamed(type)) name = mnemonic;
  std::optional<Opcode> opcode = ir::opcodeNamed(name);
  return opcode ? std::optional(Builtin{*opcode, flags}) : std::nullopt;
}

size_t floatOperands(ir::Shape shape) {
  return shape == ir::Shape::FloatUnary     ? 1
         : shape == ir::Shape::FloatBinary  ? 2
         : shape == ir::Shape::FloatTernary ? 3
                                            : 0;
}

std::optional<Opcode> libraryOpcode(const llvm::Function& function) {
  StringRef name = function.getName();
  llvm::Type* type = function.getReturnType();
  if (!(type->isFloatTy() && name.consume_back("f")) && !type->isDoubleTy()) return std::nullopt;
  std::optional<Opcode> opcode = opcodeOfForeign(name);
  auto fits = [&](const llvm::Argument& argument) {
    return argument.getType() == type || argument.getType()->isIntegerTy(32);
  };
  bool matches = opcode && !function.arg_empty() && function.arg_size() == floatOperands(ir::infoOf(*opcode).shape) &&
                 llvm::all_of(function.args(), fits);
  return matches ? opcode : std::nullopt;
}

void addFields(llvm::Type& type, uint64_t offset, const llvm::DataLayout& sizes,
               std::vector<ir::Layout::Field>& fields) {
  if (auto* record = llvm::dyn_cast<llvm::StructType>(&type)) {
    const llvm::StructLayout& layout = *sizes.getStructLayout(record);
    for (auto [i, member] : llvm::enumerate(record->elements()))
      addFields(*member, offset + layout.getElementOffset(i), sizes, fields);
  } else if (type.isArrayTy()) {
    llvm::Type* element = type.getArrayElementType();
    for (uint64_t i = 0; i < type.getArrayNumElements(); ++i)
      addFields(*element, offset + i * sizes.getTypeAllocSize(element), sizes, fields);
  } else if (std::optional<ir::Type> scalar = scalarType(type)) {
    fields.push_back({offset, *scalar});
  }
}

}  // namespace

Program::Program() : context(std::make_unique<llvm::LLVMContext>()) {}
Program::Program(Program&&) noexcept = default;
Program::~Program() = default;

llvm::Function& Program::kernel() const { return *llvm::cast<llvm::Function>(root); }

ir::Location Program::locationOf(const llvm::DILocation* innermost) const {
  for (const llvm::DILocation* frame = innermost; frame; frame = frame->getInlinedAt()) {
    StringRef file = frame->getFilename();
    bool isInLibrary = llvm::any_of(libraryDirs, [&](const std::string& dir) { return file.starts_with(dir); });
    if (frame->getLine() != 0 && !isInLibrary) return {ir::internFileName(file), frame->getLine(), frame->getColumn()};
  }
  return {};
}

ir::Location Program::locationOf(const llvm::Instruction& instruction) const {
  // A value that merges several has no place of its own, and takes that of what comes next.
  constexpr int Reach = 16;
  const llvm::Instruction* next = &instruction;
  for (int i = 0; next && i < Reach; ++i, next = next->getNextNode())
    if (ir::Location found = locationOf(next->getDebugLoc().get())) return found;
  return location;
}

void setSourceName(llvm::Value& value, std::string_view name) {
  if (llvm::isa<llvm::Instruction>(value) && !name.empty() && sourceName(value).empty())
    value.setName(llvm::Twine(NameMark) + name + llvm::Twine(NameMark));
}

std::string sourceName(const llvm::Value& value) {
  StringRef name = value.getName();
  return name.starts_with(NameMark) ? name.drop_front().split(NameMark).first.str() : "";
}

std::string readableName(const llvm::GlobalValue& global) {
  std::string symbol = global.getName().str();
  llvm::ItaniumPartialDemangler demangler;
  if (demangler.partialDemangle(symbol.c_str()) || !demangler.isFunction()) return llvm::demangle(symbol);
  std::unique_ptr<char, decltype(&std::free)> name(demangler.getFunctionName(nullptr, nullptr), std::free);
  return name.get();
}

std::optional<ir::Type> scalarType(const llvm::Type& type) {
  using enum ir::Type;
  if (type.isPointerTy()) return Ptr;
  if (type.isHalfTy()) return F16;
  if (type.isBFloatTy()) return BF16;
  if (type.isFloatTy()) return F32;
  if (type.isDoubleTy()) return F64;
  for (ir::Type integer : {Bool, I8, I16, I32, I64})
    if (type.isIntegerTy(ir::bitWidth(integer))) return integer;
  return std::nullopt;
}

llvm::Type* llvmType(ir::Type type, llvm::LLVMContext& context) {
  if (ir::isInteger(type)) return llvm::Type::getIntNTy(context, ir::bitWidth(type));
  if (type == ir::Type::Ptr) return llvm::PointerType::get(context, 0);
  if (type == ir::Type::F16) return llvm::Type::getHalfTy(context);
  if (type == ir::Type::BF16) return llvm::Type::getBFloatTy(context);
  return type == ir::Type::F32 ? llvm::Type::getFloatTy(context) : llvm::Type::getDoubleTy(context);
}

ir::Layout layoutOf(llvm::Type& type, const llvm::DataLayout& sizes) {
  ir::Layout layout{std::max<uint64_t>(sizes.getTypeAllocSize(&type), 1)};
  addFields(type, 0, sizes, layout.fields);
  return layout;
}

llvm::Type& innermostElement(llvm::Type& type) {
  return type.isArrayTy() ? innermostElement(*type.getArrayElementType()) : type;
}

std::optional<Builtin> builtinFor(const llvm::Function& function) {
  if (!function.isDeclaration()) return std::nullopt;
  StringRef name = function.getName();
  if (name.consume_front("__uw_")) return headerBuiltin(name);
  if (name == "printf") return Builtin{Opcode::Print};
  if (function.getReturnType()->is16bitFPTy()) return std::nullopt;
  llvm::Intrinsic::ID intrinsic = function.getIntrinsicID();
  std::optional<Opcode> opcode = intrinsic == llvm::Intrinsic::not_intrinsic
                                     ? libraryOpcode(function)
                                     : opcodeOfForeign(llvm::Intrinsic::getBaseName(intrinsic).split('.').second);
  return opcode ? std::optional(Builtin{*opcode}) : std::nullopt;
}

std::optional<Builtin> builtinCalledBy(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  return call && call->getCalledFunction() ? builtinFor(*call->getCalledFunction()) : std::nullopt;
}

bool isExitMarker(const llvm::Instruction& instruction) {
  std::optional<Builtin> builtin = builtinCalledBy(instruction);
  return builtin && builtin->opcode == Opcode::Exit;
}

bool isConvergent(const llvm::Instruction& instruction) {
  std::optional<Builtin> builtin = builtinCalledBy(instruction);
  return builtin && (ir::infoOf(builtin->opcode).traits & ir::trait::Convergent) != 0;
}

}  // namespace unweave::frontend
