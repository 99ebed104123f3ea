#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace unweave::tools {

/// One line on stderr, if that is a terminal. It appears only when the work has taken a while, and goes with it.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const std::string& task, uint64_t done, uint64_t total);

 private:
  bool isTerminal_;
  bool isVisible_ = false;
  std::chrono::steady_clock::time_point nextDrawing_;
};

}  // namespace unweave::tools
