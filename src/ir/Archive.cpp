#include "ir/Archive.h"

#include <algorithm>
#include <unordered_map>

namespace unweave::ir::archive {
namespace {

constexpr unsigned DigitBits = 7, HasMore = 1 << DigitBits;

/// An operand is one of these, followed by its type; or else this plus the number of its definition.
enum OperandKind : uint8_t { Constant, Undefined, FirstDefined };

class BodyWriter {
 public:
  explicit BodyWriter(Writer& out) : out_(out) {}

  void define(const Values& values) {
    out_(values.size());
    for (const Value* value : values) {
      out_(value->type(), value->name);
      numbers_.emplace(value, numbers_.size());
    }
  }

  void write(const Region& region) {
    for (const Op& op : region) {
      out_(op.opcode(), op.attributes, op.location, op.operands().size());
      for (const Value* operand : op.operands()) write(*operand);
      out_(op.regions().size());
      for (const auto& nested : op.regions()) {
        define(nested->arguments());
        write(*nested);
      }
      define(op.results());
    }
  }

 private:
  void write(const Value& operand) {
    if (!operand.isLiteral()) return out_(FirstDefined + numbers_.at(&operand));
    out_(operand.isConstant() ? Constant : Undefined, operand.type(), operand.bits());
  }

  Writer& out_;
  std::unordered_map<const Value*, size_t> numbers_;
};

class BodyReader {
 public:
  BodyReader(Reader& in, Function& function) : in_(in), function_(function) {}

  template <class Add>
  void define(Add add) {
    for (auto count = in_.next<size_t>(); count > 0; --count) in_(values_.emplace_back(add(in_.next<Type>()))->name);
  }

  void read(Region& region) {
    for (bool isLast = false; !isLast;) {
      auto opcode = in_.next<Opcode>();
      isLast = opcode == Opcode::Yield;
      Op& op = isLast ? region.yield() : region.insertBefore(region.yield(), opcode);
      in_(op.attributes, op.location);
      for (auto count = in_.next<size_t>(); count > 0; --count) op.addOperand(readOperand());
      for (auto count = in_.next<size_t>(); count > 0; --count) {
        Region& nested = op.addRegion();
        define([&](Type type) { return nested.addArgument(type); });
        read(nested);
      }
      define([&](Type type) { return op.addResult(type); });
    }
  }

 private:
  Value* readOperand() {
    auto kind = in_.next<size_t>();
    if (kind >= FirstDefined) return values_.at(kind - FirstDefined);
    auto [type, bits] = in_.next<std::pair<Type, Bits>>();
    return kind == Constant ? function_.constant(type, bits) : function_.undefined(type);
  }

  Reader& in_;
  Function& function_;
  Values values_;
};

}  // namespace

void Writer::writeNumber(uint64_t number) {
  for (; number >= HasMore; number >>= DigitBits) bytes += static_cast<char>(number | HasMore);
  bytes += static_cast<char>(number);
}

uint64_t Reader::readNumber() {
  uint64_t number = 0;
  for (unsigned shift = 0; !bytes_.empty() && shift < 64; shift += DigitBits) {
    auto digit = static_cast<uint8_t>(bytes_.front());
    bytes_.remove_prefix(1);
    number |= uint64_t{digit % HasMore} << shift;
    if (digit < HasMore) return number;
  }
  internalError("an archive ends too soon");
}

void Writer::write(std::string_view text) {
  write(text.size());
  bytes += text;
}

void Reader::read(std::string& text) {
  auto size = next<size_t>();
  text = bytes_.substr(0, size);
  bytes_.remove_prefix(text.size());
}

/// The name of a file is written only the first time.
void Writer::write(const Location& location) {
  size_t file = std::ranges::find(files_, location.file) - files_.begin();
  (*this)(location.line, location.column, file);
  if (file == files_.size()) write(files_.emplace_back(location.file));
}

void Reader::read(Location& location) {
  (*this)(location.line, location.column);
  auto file = next<size_t>();
  if (file == files_.size()) files_.push_back(internFileName(next<std::string>()));
  location.file = files_.at(file);
}

void Writer::write(const Function& function) {
  (*this)(function.kind, function.name, function.location, function.blockShape);
  BodyWriter body(*this);
  body.define(function.body().arguments());
  for (size_t i = 0; i < function.numParameters(); ++i) (*this)(function.buffer(i), function.role(i));
  body.write(function.body());
}

void Writer::write(const std::unique_ptr<Function>& function) {
  write(function != nullptr);
  if (function) write(*function);
}

void Reader::read(std::unique_ptr<Function>& function) {
  if (!next<bool>()) return;
  auto [kind, name] = next<std::pair<Function::Kind, std::string>>();
  function = std::make_unique<Function>(kind, name);
  (*this)(function->location, function->blockShape);
  BodyReader body(*this, *function);
  body.define([&](Type type) { return function->addParameter(type, ""); });
  for (size_t i = 0; i < function->numParameters(); ++i) (*this)(function->buffer(i), function->role(i));
  body.read(function->body());
}

}  // namespace unweave::ir::archive
