#pragma once

#include <stdexcept>

namespace unweave {

/// The base of all that unweave throws. The message gives the place, the cause and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The source is wrong, or is something that unweave cannot run or differentiate. Nothing has run.
class CompileError : public Error {
 public:
  using Error::Error;
};

/// The arguments do not fit the entry. Nothing has run.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// The launch shape is past a limit, an assertion failed, or memory ran out.
class LaunchError : public Error {
 public:
  using Error::Error;
};

/// The check that was given to setInterruptCheck has stopped a run. Its buffers may be written in part.
class Interrupted : public Error {
 public:
  using Error::Error;
};

/// Has every thread that runs an entry on the CPU ask `shouldStop` about ten times a second, between blocks and between
/// the iterations of host loops. Null takes the check away.
void setInterruptCheck(bool (*shouldStop)());

/// A bug in unweave.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace unweave
