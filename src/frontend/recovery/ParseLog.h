// What the parser was given and what it complained of, which its tree does not keep.
#pragma once

#include <clang/Basic/SourceLocation.h>
#include <clang/Basic/TokenKinds.h>

#include <deque>
#include <string>
#include <vector>

namespace clang {
class Decl;
class IdentifierInfo;
}  // namespace clang

namespace unweave::frontend {

struct LoggedToken {
  clang::SourceLocation location;
  clang::tok::TokenKind kind;
  const clang::IdentifierInfo* identifier;  ///< Null unless it is one.
};

struct LoggedError {
  std::string text;  ///< In Clang's words, with its notes.
  /// The code that is at fault. Invalid if it is at fault only for the template arguments of `instances`.
  clang::SourceLocation location;
  std::vector<const clang::Decl*> instances;  ///< Those that were being made.
  size_t number = 0;                          ///< Its place in the log.
  bool isOfPreprocessor = false;
};

/// An #include that found nothing. It is an error of the declaration that it stands inside, if there is one.
struct LoggedGap {
  unsigned nextToken;  ///< An index in the log.
  LoggedError error;
};

struct ParseLog {
  std::vector<LoggedToken> tokens;  ///< With includes and macros expanded.
  std::deque<LoggedError> errors;
  std::deque<LoggedGap> gaps;
};

}  // namespace unweave::frontend
