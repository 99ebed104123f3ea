#pragma once

#include "frontend/parse/Parse.h"
#include "frontend/recovery/ParseLog.h"

namespace unweave::frontend {

/// Clang's parser, which fills a tree from its source and then stays open for more.
///
/// Unless the source is marked as tolerated, it is read as C++17 with a small prelude, which is quick, and only as far
/// as its first error or skipped header. Otherwise it is read to its end, as the newest C++, and with the parts of the
/// library that nvcc includes unasked.
class Reader {
 public:
  explicit Reader(Ast& ast);
  ~Reader();

  /// Reads `text` as if it followed the source.
  void read(const std::string& text);
  /// Whether the source must be read again, as a tolerated one.
  bool hasGivenUp() const;

  clang::CompilerInstance& compiler() const;
  const ParseLog& log() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace unweave::frontend
