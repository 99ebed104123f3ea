// The text of a source file: its lines, its names, and the user's words inside it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/Diagnostic.h"

namespace unweave::cuda {

/// Each run of characters that cannot stand in an identifier becomes one underscore.
std::string identifier(std::string_view name);
std::string stringLiteral(std::string_view text);
/// Text that cannot end or continue a comment.
std::string commentText(std::string_view text);
std::string joined(const std::vector<std::string>& items, std::string_view separator = ", ");

/// Gives out identifiers that hide nothing in scope and nothing that emitted code calls.
class Names {
 public:
  std::string claim(std::string_view wish) { return claim(wish, true); }
  /// A member of a struct hides nothing.
  std::string claimMember(std::string_view wish) { return claim(wish, false); }
  void openScope() { scopes_.push_back(order_.size()); }
  void closeScope();

 private:
  std::string claim(std::string_view wish, bool mayHide);

  std::set<std::string> taken_;
  std::vector<std::string> order_;
  std::vector<size_t> scopes_;
};

/// Indents lines, breaks long ones, and notes where in the source each came from.
class Writer {
 public:
  /// Lines of `mainFile` are cited by number alone.
  explicit Writer(std::string_view mainFile = {}) : mainFile_(mainFile) {}

  void line(const std::string& code, ir::Location origin = {});
  /// A paragraph, filled to the width of the page.
  void comment(std::string_view paragraph, std::string_view indent = "");
  void verbatim(std::string_view text) { text_ += text; }
  void blankLine();

  /// `head {`
  void open(const std::string& head, ir::Location origin = {});
  /// `} head {`
  void reopen(const std::string& head);
  void close(std::string_view tail = "");

  const std::string& text() const { return text_; }

 private:
  std::string citation(ir::Location origin);

  std::string_view mainFile_;
  std::string text_;
  size_t depth_ = 0;
  ir::Location cited_;
};

}  // namespace unweave::cuda
