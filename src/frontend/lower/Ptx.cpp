#include "frontend/lower/Ptx.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "ir/Expr.h"

namespace unweave::frontend {
namespace {

using ir::Builder;
using ir::Expr;
using ir::Opcode;
using ir::Type;
using ir::Value;
using ir::Values;
using std::string_view;
using Words = std::vector<string_view>;
using Operands = std::vector<Expr>;

Words split(string_view text, string_view separators) {
  Words words;
  while (!text.empty()) {
    size_t length = std::min(text.find_first_of(separators), text.size());
    if (length != 0) words.push_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return words;
}

bool isAmong(string_view word, string_view list) { return std::ranges::count(split(list, " "), word) != 0; }

/// Modifiers that choose only speed, caching, or whether denormals are flushed.
constexpr string_view Ignored =
    "approx full ftz rn global nc ca cg cs lu cv wb wt weak v2 v4 "
    "L1::no_allocate L1::evict_first L1::evict_last L2::64B L2::128B L2::256B";
constexpr string_view Scopes = "gpu gl sys";

constexpr std::pair<string_view, Type> Types[] = {
    {"f32", Type::F32}, {"f64", Type::F64}, {"f16", Type::F16}, {"bf16", Type::BF16}, {"b16", Type::I16},
    {"u16", Type::I16}, {"s16", Type::I16}, {"b32", Type::I32}, {"u32", Type::I32},   {"s32", Type::I32},
    {"b64", Type::I64}, {"u64", Type::I64}, {"s64", Type::I64}};

template <Opcode Code>
Expr operation(const Operands& x) {
  return x.size() == 1 ? x[0].apply(Code) : x.size() == 2 ? x[0].apply(Code, x[1]) : x[0].apply(Code, x[1], x[2]);
}

/// Bit i of the table is the result where the bits of the three operands spell i.
Expr lookUpBits(const Operands& x) {
  Expr result = x[0].like(0);
  for (int row = 0; row < 8; ++row) {
    auto literal = [&](int i) { return row >> (2 - i) & 1 ? x[i] : !x[i]; };
    if (x[3].value()->bits() >> row & 1) result = result | (literal(0) & literal(1) & literal(2));
  }
  return result;
}

Expr permuteBytes(const Operands& x) {
  Expr result = x[0].like(0);
  for (int i = 0; i < 4; ++i) {
    Expr selector = x[2].apply(Opcode::LShr, 4 * i);
    auto has = [&](int bit) { return selector.apply(Opcode::And, bit).apply(Opcode::Ne, 0); };
    Expr top = select(has(4), x[1], x[0]).apply(Opcode::Shl, 24 - selector.apply(Opcode::And, 3) * 8);
    Expr byte = select(has(8), top.apply(Opcode::AShr, 31), top).apply(Opcode::LShr, 24);
    result = result | byte.apply(Opcode::Shl, 8 * i);
  }
  return result;
}

Expr extractField(const Operands& x) {
  Expr above = x[0].like(-1).apply(Opcode::Shl, x[2].apply(Opcode::And, 0xff));
  return x[0].apply(Opcode::LShr, x[1].apply(Opcode::And, 0xff)) & !above;
}

struct Rule {
  string_view name;   ///< With the modifiers that are not ignored.
  string_view kinds;  ///< The first letters of the types that it takes.
  size_t operands;
  Expr (*build)(const Operands&);
};

using enum Opcode;
constexpr Rule Rules[] = {
    {"ex2", "f", 1, operation<Exp2>},
    {"lg2", "f", 1, operation<Log2>},
    {"rcp", "f", 1, [](const Operands& x) { return 1 / x[0]; }},
    {"rsqrt", "f", 1, operation<Rsqrt>},
    {"sqrt", "f", 1, operation<Sqrt>},
    {"tanh", "f", 1, operation<Tanh>},
    {"sin", "f", 1, operation<Sin>},
    {"cos", "f", 1, operation<Cos>},
    {"abs", "f", 1, operation<FAbs>},
    {"neg", "fs", 1, [](const Operands& x) { return -x[0]; }},
    {"add", "fsu", 2, [](const Operands& x) { return x[0] + x[1]; }},
    {"sub", "fsu", 2, [](const Operands& x) { return x[0] - x[1]; }},
    {"mul", "f", 2, operation<FMul>},
    {"div", "f", 2, operation<FDiv>},
    {"fma", "f", 3, operation<Fma>},
    {"mad", "f", 3, operation<Fma>},
    {"min", "f", 2, operation<FMin>},
    {"max", "f", 2, operation<FMax>},
    {"copysign", "f", 2, [](const Operands& x) { return x[1].apply(CopySign, x[0]); }},
    {"mul.lo", "su", 2, operation<Mul>},
    {"mul.hi", "s", 2, operation<SMulHigh>},
    {"mul.hi", "u", 2, operation<UMulHigh>},
    {"mad.lo", "su", 3, [](const Operands& x) { return x[0] * x[1] + x[2]; }},
    {"min", "s", 2, operation<SMin>},
    {"max", "s", 2, operation<SMax>},
    {"min", "u", 2, operation<UMin>},
    {"max", "u", 2, operation<UMax>},
    {"and", "b", 2, operation<And>},
    {"or", "b", 2, operation<Or>},
    {"xor", "b", 2, operation<Xor>},
    {"not", "b", 1, operation<Not>},
    {"shl", "b", 2, operation<Shl>},
    {"shr", "bu", 2, operation<LShr>},
    {"shr", "s", 2, operation<AShr>},
    {"popc", "b", 1, operation<PopCount>},
    {"clz", "b", 1, operation<LeadingZeros>},
    {"brev", "b", 1, operation<BitReverse>},
    {"bfe", "u", 3, extractField},
    {"prmt", "b", 3, permuteBytes},
    {"lop3", "b", 4, lookUpBits},
};

constexpr std::pair<string_view, Opcode> Roundings[] = {
    {"cvt.rni", Rint}, {"cvt.rzi", FTrunc}, {"cvt.rmi", Floor}, {"cvt.rpi", Ceil}};

/// Such as "ld.global.nc.v2.f32 {$0, $1}, [$2+8]".
struct Instruction {
  explicit Instruction(string_view source) : text(source), operands(split(source, " \t\r\n,{}[]")) {
    // The modifiers of a declaration stand apart.
    for (bool isFirst = true; !operands.empty() && (isFirst || operands.front().starts_with('.')); isFirst = false) {
      addModifiers(operands.front());
      operands.erase(operands.begin());
    }
  }

  void addModifiers(string_view word) {
    for (string_view part : split(word, ".")) {
      string_view scalar = part.ends_with("x2") ? part.substr(0, part.size() - 2) : part;
      const auto* known = std::ranges::find(Types, scalar, &std::pair<string_view, Type>::first);
      if (known != std::end(Types)) {
        if (types.empty()) kind = ir::isFloat(known->second) ? 'f' : part.front();
        isPair |= scalar != part;
        types.push_back(known->second);
      } else if (part == "cta") {
        scope = ir::flag::BlockScope;
      } else if (!isAmong(part, Ignored) && !isAmong(part, Scopes)) {
        name.append(name.empty() ? "" : ".").append(part);
      }
    }
  }

  string_view text;
  Words operands;
  std::string name;
  std::vector<Type> types;
  char kind = ' ';
  bool isPair = false;  ///< Of halves, in 32 bits.
  ir::flag::Set scope = 0;
};

class Assembler {
 public:
  Assembler(const Values& operands, const Builder& builder) : builder_(builder) {
    for (Value* operand : operands) registers_.emplace(fmt::format("${}", registers_.size()), operand);
  }

  Value* operand(size_t index) const { return registers_.at(fmt::format("${}", index)); }

  void run(const Instruction& instruction) {
    current_ = &instruction;
    const auto& [text, operands, name, types, kind, isPair, scope] = instruction;
    if (name.empty() || isAmong(name, "prefetch.L1 prefetch.L2")) return;
    if (isAmong(name, "membar fence fence.sc fence.acq_rel"))
      return void(builder_.create(Fence, {}, {}, {.flags = scope}));
    if (name == "trap") return void(builder_.create(Fail, {}, {}, {.text = "the kernel trapped"}));
    require(!types.empty() && !operands.empty());
    if (name == "reg") return declare(operands, isPair ? Type::I32 : types[0]);
    require(operands.size() >= 2);
    if (name == "cvt") return convert(operands, types);
    for (auto [spelling, rounding] : Roundings)
      if (name == spelling) return convertToInteger(instruction, rounding);
    require(types.size() == 1);
    if (isAmong(name, "ld ld.volatile ld.relaxed") && !isPair) return load(operands, types[0], name != "ld");
    if (isAmong(name, "st st.volatile st.relaxed") && !isPair) return store(operands, types[0], name != "st");
    if (isAmong(name, "red.add red.relaxed.add") && !isPair && operands.size() == 2)
      return void(
          builder_.create(AtomicAdd, {address(operands[0]), read(operands[1], types[0])}, types, {.flags = scope}));
    if (name == "mov") return move(operands, isPair ? Type::I32 : types[0]);
    compute(instruction);
  }

 private:
  void require(bool isKnown) const {
    if (isKnown) return;
    Words words = split(current_->text, " \t\r\n{}");
    ir::refuse(builder_.location, fmt::format("inline PTX is not supported: {}", words.empty() ? "" : words.front()),
               "use the intrinsic or the C++ that does the same");
  }

  void declare(const Words& names, Type type) {
    for (string_view name : names) registers_[std::string(name)] = builder_.function().undefined(type);
  }

  /// The same bits, as far as they go.
  Value* as(Value* value, Type type) const {
    if (value->type() == type) return value;
    if (!ir::isInteger(value->type()))
      value = builder_.cast(value->type() == Type::Ptr ? PtrToInt : Bitcast, value, ir::integerLike(value->type()));
    value = builder_.resize(value, ir::integerLike(type), current_->kind == 's');
    return ir::isInteger(type) ? value : builder_.cast(type == Type::Ptr ? IntToPtr : Bitcast, value, type);
  }

  Value* specialRegister(string_view name) const {
    Expr thread(builder_, builder_.linearIndex(ThreadIdx));
    Expr lane = thread.apply(And, 31), own = lane.like(1).apply(Shl, lane), below = own - 1;
    const std::pair<string_view, Value*> known[] = {{"%laneid", lane},
                                                    {"%warpid", thread.apply(LShr, 5)},
                                                    {"%lanemask_eq", own},
                                                    {"%lanemask_lt", below},
                                                    {"%lanemask_le", below | own},
                                                    {"%lanemask_ge", !below},
                                                    {"%lanemask_gt", !(below | own)}};
    for (auto [spelling, value] : known)
      if (name == spelling) return value;
    for (auto [prefix, opcode] :
         {std::pair{"%tid", ThreadIdx}, {"%ntid", BlockDim}, {"%ctaid", BlockIdx}, {"%nctaid", GridDim}})
      for (unsigned axis = 0; axis < 3; ++axis)
        if (name == fmt::format("{}.{}", prefix, "xyz"[axis])) return builder_.coordinate(opcode, axis);
    require(false);
    return nullptr;
  }

  /// A float is written in decimal, or as its bits after 0f or 0d.
  Value* literal(const std::string& text, Type type) const {
    bool isBits = text.size() > 2 && text[0] == '0' && string_view("fFdD").find(text[1]) != string_view::npos;
    char* end = nullptr;
    Value* value = nullptr;
    if (isBits) {
      require(text.size() == 2 + 2 * ir::byteSize(type));
      value = builder_.function().constant(type, std::strtoull(text.c_str() + 2, &end, 16));
    } else if (ir::isFloat(type)) {
      value = builder_.number(type, std::strtod(text.c_str(), &end));
    } else {
      value = builder_.integer(type, static_cast<int64_t>(std::strtoull(text.c_str(), &end, 0)));
    }
    require(*end == '\0' || string_view(end) == "U");
    return value;
  }

  Expr read(string_view operand, Type type) const {
    if (auto found = registers_.find(operand); found != registers_.end()) return {builder_, as(found->second, type)};
    return {builder_,
            operand.starts_with('%') ? as(specialRegister(operand), type) : literal(std::string(operand), type)};
  }

  void write(string_view operand, Value* value) {
    auto found = registers_.find(operand);
    require(found != registers_.end());
    found->second = as(value, found->second->type());
  }

  Value* address(string_view operand, int64_t offset = 0) const {
    Words terms = split(operand, "+");
    require(!terms.empty() && terms.size() <= 2 && registers_.contains(terms[0]));
    Expr bytes = read(terms.size() == 2 ? terms[1] : "0", Type::I64) + static_cast<double>(offset);
    return builder_.ptrAdd(read(terms[0], Type::Ptr), bytes, 1);
  }

  void load(const Words& operands, Type type, bool isVolatile) {
    Values loaded;
    for (size_t i = 0; i + 1 < operands.size(); ++i) {
      Value* pointer = address(operands.back(), i * ir::byteSize(type));
      loaded.push_back(builder_.create(Load, {pointer}, {type}, accessed(isVolatile)).result());
    }
    for (size_t i = 0; i < loaded.size(); ++i) write(operands[i], loaded[i]);
  }

  void store(const Words& operands, Type type, bool isVolatile) {
    for (size_t i = 1; i < operands.size(); ++i) {
      Value* pointer = address(operands[0], (i - 1) * ir::byteSize(type));
      builder_.create(Store, {pointer, read(operands[i], type)}, {}, accessed(isVolatile));
    }
  }

  ir::Attributes accessed(bool isVolatile) const {
    return {.flags = static_cast<ir::flag::Set>(isVolatile ? ir::flag::Volatile | current_->scope : 0)};
  }

  Expr part(Expr whole, Type type, unsigned index) const {
    return whole.with(as(whole.apply(LShr, index * ir::bitWidth(type)), type));
  }

  Expr joined(Expr low, Expr high, Type type) const {
    auto widened = [&](Expr part) { return part.with(as(part, ir::integerLike(part.type()))).cast(ZExt, type); };
    return widened(low) | widened(high).apply(Shl, ir::bitWidth(low.type()));
  }

  /// Either side may be two registers in braces.
  void move(const Words& operands, Type type) {
    if (operands.size() == 2) return write(operands[0], read(operands[1], type));
    require(operands.size() == 3 && (type == Type::I32 || type == Type::I64));
    Type half = type == Type::I64 ? Type::I32 : Type::I16;
    if (current_->text.rfind('{') > current_->text.find(','))
      return write(operands[0], joined(read(operands[1], half), read(operands[2], half), type));
    Expr whole = read(operands[2], type);
    for (unsigned i = 0; i < 2; ++i) write(operands[i], part(whole, half, i));
  }

  void convert(const Words& operands, const std::vector<Type>& types) {
    require(types.size() == 2 && ir::isFloat(types[0]) && ir::isFloat(types[1]) &&
            (types[0] == Type::F32) != (types[1] == Type::F32));
    auto converted = [&](size_t i) { return read(operands[i], types[1]).cast(FloatCast, types[0]); };
    require(operands.size() == 2 || (operands.size() == 3 && ir::isHalf(types[0])));
    write(operands[0], operands.size() == 2 ? converted(1) : joined(converted(2), converted(1), Type::I32));
  }

  void convertToInteger(const Instruction& instruction, Opcode rounding) {
    const std::vector<Type>& types = instruction.types;
    require(types.size() == 2 && ir::isInteger(types[0]) && ir::isFullFloat(types[1]) &&
            instruction.operands.size() == 2);
    Expr whole = read(instruction.operands[1], types[1]).apply(rounding);
    Expr result = whole.cast(instruction.kind == 's' ? FToS : FToU, types[0]);
    if (types[0] == Type::I64 || types[1] == Type::F64)
      result = select(whole.equals(whole), result, result.like(1).apply(Shl, ir::bitWidth(types[0]) - 1));
    write(instruction.operands[0], result);
  }

  void compute(const Instruction& instruction) {
    const Words& operands = instruction.operands;
    const Rule* rule = std::ranges::find_if(Rules, [&](const Rule& rule) {
      return rule.name == instruction.name && rule.kinds.find(instruction.kind) != string_view::npos &&
             rule.operands + 1 == operands.size();
    });
    Type type = instruction.types[0];
    require(rule != std::end(Rules) && (!instruction.isPair || ir::isHalf(type)));
    auto resultOf = [&](unsigned half) {
      Operands values;
      for (size_t i = 1; i < operands.size(); ++i) {
        Expr value = instruction.isPair ? part(read(operands[i], Type::I32), type, half) : read(operands[i], type);
        values.push_back(ir::isHalf(type) ? value.cast(FloatCast, Type::F32) : value);
      }
      require(rule->build != lookUpBits || values[3].value()->isConstant());
      return ir::isHalf(type) ? rule->build(values).cast(FloatCast, type) : rule->build(values);
    };
    Expr first = resultOf(0);
    write(operands[0], instruction.isPair ? joined(first, resultOf(1), Type::I32) : first);
  }

  const Builder& builder_;
  std::map<std::string, Value*, std::less<>> registers_;
  const Instruction* current_ = nullptr;
};

}  // namespace

Values lowerPtx(string_view text, const Values& outputs, const Values& inputs, const Builder& builder) {
  Values operands = outputs;
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  Assembler assembler(operands, builder);
  for (string_view statement : split(text, ";")) assembler.run(Instruction(statement));
  Values results;
  while (results.size() < outputs.size()) results.push_back(assembler.operand(results.size()));
  return results;
}

}  // namespace unweave::frontend
