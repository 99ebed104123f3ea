#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "ir/Builder.h"
#include "ir/Spelling.h"
#include "ir/Text.h"

namespace unweave::ir {
namespace {

bool isDigit(char c) { return c >= '0' && c <= '9'; }

/// Reads words and punctuation. An operation ends with its line, so only skipLines passes a newline.
class Scanner {
 public:
  Scanner(std::string_view text, std::string_view fileName) : text_(text), file_(internFileName(fileName)) {}

  std::string_view file() const { return file_; }

  [[noreturn]] void fail(const std::string& cause) const {
    auto line = static_cast<unsigned>(1 + std::ranges::count(text_.substr(0, at_), '\n'));
    refuse({file_, line, 0}, cause, "");
  }

  char peek() {
    at_ = std::min(text_.find_first_not_of(" \t\r", at_), text_.size());
    if (at_ < text_.size() && text_[at_] == ';') at_ = std::min(text_.find('\n', at_), text_.size());
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  bool accept(char c) {
    if (peek() != c) return false;
    ++at_;
    return true;
  }

  void expect(char c) {
    if (!accept(c)) fail(fmt::format("expected '{}'", c));
  }

  void skipLines() {
    while (accept('\n')) {
    }
  }

  /// A name or a number; empty if neither is next.
  std::string_view peekWord() {
    peek();
    size_t end = at_;
    while (end < text_.size() && (isNameCharacter(text_[end]) || text_[end] == '-' || text_[end] == '+')) ++end;
    return text_.substr(at_, end - at_);
  }

  std::string_view word() {
    std::string_view found = peekWord();
    if (found.empty()) fail("expected a name or a number");
    at_ += found.size();
    return found;
  }

  bool accept(std::string_view wanted) {
    if (peekWord() != wanted) return false;
    at_ += wanted.size();
    return true;
  }

  template <class Number, class... Base>
  Number convert(std::string_view digits, Base... base) const {
    Number number{};
    auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
    if (error != std::errc{} || end != digits.data() + digits.size()) fail(fmt::format("'{}' is no number", digits));
    return number;
  }

  int64_t integer() { return convert<int64_t>(word()); }

  std::string quoted() {
    expect('"');
    std::string text;
    for (; at_ < text_.size() && text_[at_] != '"'; ++at_) {
      if (text_[at_] != '\\') {
        text += text_[at_];
        continue;
      }
      text += static_cast<char>(convert<unsigned>(text_.substr(at_ + 1, 2), 16));
      at_ += 2;
    }
    expect('"');
    return text;
  }

 private:
  std::string_view text_;
  std::string_view file_;
  size_t at_ = 0;
};

class Parser {
 public:
  Parser(std::string_view text, std::string_view fileName) : in_(text, fileName) {}

  std::unique_ptr<Function> parse() {
    in_.skipLines();
    bool isKernel = in_.accept("kernel");
    if (!isKernel && !in_.accept("func")) in_.fail("expected 'func' or 'kernel'");
    in_.expect('@');
    function_ = std::make_unique<Function>(isKernel ? Function::Kind::Kernel : Function::Kind::Host,
                                           in_.peek() == '"' ? in_.quoted() : std::string(in_.word()));
    in_.expect('(');
    while (!in_.accept(')')) {
      if (function_->numParameters() != 0) in_.expect(',');
      in_.skipLines();
      parseParameter();
    }
    if (in_.accept("block")) parseBlockShape();
    parseRegion(function_->body());
    in_.skipLines();
    if (in_.peek() != '\0') in_.fail("expected the end of the text");
    return std::move(function_);
  }

 private:
  void parseBlockShape() {
    in_.expect('=');
    std::string_view rest = in_.word();
    function_->blockShape = {1, 1, 1};
    for (unsigned& size : *function_->blockShape) {
      size_t end = rest.find('x');
      size = in_.convert<unsigned>(rest.substr(0, end));
      if (end == std::string_view::npos) break;
      rest.remove_prefix(end + 1);
    }
  }

  Type parseType() {
    std::string_view name = in_.word();
    if (auto type = typeNamed(name)) return *type;
    in_.fail(fmt::format("unknown type '{}'", name));
  }

  Layout parseLayout() {
    if (!isDigit(in_.peek())) return Layout::of(parseType());
    Layout layout{static_cast<uint64_t>(in_.integer()), {}};
    in_.expect(':');
    while (in_.peek() != '>') {
      if (!layout.fields.empty()) in_.expect(',');
      Type type = parseType();
      in_.expect('@');
      layout.fields.push_back({static_cast<uint64_t>(in_.integer()), type});
    }
    return layout;
  }

  void parseParameter() {
    in_.expect('%');
    std::string_view name = in_.word();
    in_.expect(':');
    Type type = parseType();
    BufferInfo buffer;
    if (in_.accept('<')) {
      buffer.layout = parseLayout();
      in_.expect('>');
    }
    buffer.noAlias = in_.accept("noalias");
    while (in_.accept("into")) {
      in_.expect('=');
      buffer.pointsInto.push_back(in_.integer());
    }
    define(name, function_->addParameter(type, "", std::move(buffer), parseRole()));
  }

  Role parseRole() {
    Role role;
    for (auto [name, kind] : kRoleNames)
      if (role.kind == Role::Primal && in_.accept(name)) role.kind = kind;
    if (!role.isOfPrimal() && role.kind != Role::Residual) return role;
    in_.expect('=');
    if (role.kind == Role::Residual) return {role.kind, static_cast<unsigned>(in_.integer())};
    if (in_.peek() != '%') in_.fail("expected a parameter");
    return {role.kind, parseOperand()->index()};
  }

  void define(std::string_view name, Value* value) {
    if (!values_.emplace(name, value).second) in_.fail(fmt::format("'%{}' is defined twice", name));
    if (!isDigit(name.front())) value->name = name;
  }

  std::vector<std::string_view> parseNames() {
    std::vector<std::string_view> names;
    do {
      in_.expect('%');
      names.push_back(in_.word());
    } while (in_.accept(','));
    return names;
  }

  bool atOperand() {
    char next = in_.peek();
    std::string_view word = in_.peekWord();
    return next == '%' || next == '-' || isDigit(next) || word == "true" || word == "false" || word == "undef" ||
           word == "inf" || word == "nan";
  }

  Value* parseOperand() {
    if (in_.accept('%')) {
      std::string_view name = in_.word();
      auto found = values_.find(name);
      if (found == values_.end()) in_.fail(fmt::format("'%{}' is not defined", name));
      return found->second;
    }
    std::string_view text = in_.word();
    if (text == "true" || text == "false") return function_->boolean(text == "true");
    in_.expect(':');
    Type type = parseType();
    if (text == "undef") return function_->undefined(type);
    if (text.starts_with("0x")) return function_->constant(type, in_.convert<Bits>(text.substr(2), 16));
    if (type == Type::F32) return function_->number(type, in_.convert<float>(text));
    if (isFloat(type)) return function_->number(type, in_.convert<double>(text));
    return function_->integer(type, in_.convert<int64_t>(text));
  }

  void parseAttributes(Attributes& attributes) {
    while (!in_.peekWord().empty()) {
      std::string_view name = in_.word();
      auto named = [&](const auto& entry) { return entry.first == name; };
      if (const auto* bit = std::ranges::find_if(kFlagNames, named); bit != std::end(kFlagNames)) {
        attributes.flags |= bit->second;
      } else if (const auto* number = std::ranges::find_if(kNumberNames, named); number != std::end(kNumberNames)) {
        in_.expect('=');
        attributes.*number->second = in_.integer();
      } else {
        in_.fail(fmt::format("unknown attribute '{}'", name));
      }
    }
    if (in_.peek() == '"') attributes.text = in_.quoted();
  }

  void parseRegion(Region& region) {
    in_.expect('{');
    for (in_.skipLines(); !in_.accept('}'); in_.skipLines()) parseOp(region);
  }

  void parseRegionsOf(Op& op) {
    Region& first = op.addRegion();
    if (in_.accept('(')) {
      for (std::string_view name : parseNames()) {
        if (first.numArguments() == op.numResults()) in_.fail("the loop has more arguments than results");
        define(name, first.addArgument(op.result(first.numArguments())->type()));
      }
      in_.expect(')');
    }
    parseRegion(first);
    if (!op.is(Opcode::If)) return;
    Region& second = op.addRegion();
    if (in_.accept("else")) parseRegion(second);
  }

  void parseOp(Region& region) {
    std::vector<std::string_view> names;
    if (in_.peek() == '%') {
      names = parseNames();
      in_.expect('=');
    }
    std::string_view mnemonic = in_.word();
    auto opcode = opcodeNamed(mnemonic);
    if (!opcode) in_.fail(fmt::format("unknown operation '{}'", mnemonic));
    Op& op = *opcode == Opcode::Yield ? region.yield() : region.insertBefore(region.yield(), *opcode);
    if (atOperand()) {
      do op.addOperand(parseOperand());
      while (in_.accept(','));
    }
    parseAttributes(op.attributes);
    for (size_t i = 0; i < names.size(); ++i) {
      in_.expect(i == 0 ? ':' : ',');
      op.addResult(parseType());
    }
    if (in_.accept('@')) {
      op.location = {in_.file(), static_cast<unsigned>(in_.integer()), 0};
      if (in_.accept(':')) op.location.column = in_.integer();
    }
    if (op.is(Opcode::If) || op.is(Opcode::Loop) || op.is(Opcode::Launch)) parseRegionsOf(op);
    for (size_t i = 0; i < names.size(); ++i) define(names[i], op.result(i));
  }

  Scanner in_;
  std::unique_ptr<Function> function_;
  std::unordered_map<std::string_view, Value*> values_;
};

}  // namespace

std::unique_ptr<Function> parse(std::string_view text, std::string_view fileName) {
  return Parser(text, fileName).parse();
}

}  // namespace unweave::ir
