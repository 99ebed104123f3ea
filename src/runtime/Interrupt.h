#pragma once

#include <cstdint>
#include <stdexcept>

namespace unweave::runtime {

class Interruption : public std::runtime_error {
 public:
  Interruption() : std::runtime_error("the run was interrupted") {}
};

/// Each thread that polls asks `shouldStop` about ten times a second. Null takes the check away.
void setInterruptCheck(bool (*shouldStop)());

/// Is called between pieces of work, by one thread. Throws Interruption when the check says so.
class InterruptPoll {
 public:
  void operator()() {
    if (--callsLeft_ == 0) poll();
  }

 private:
  void poll();

  // While the pieces are short, it reads the clock only after several.
  unsigned stride_ = 1, callsLeft_ = 1;
  int64_t lastTime_ = 0;
};

}  // namespace unweave::runtime
