#include "tools/ProgressBar.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

namespace unweave::tools {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds Interval(200);
constexpr uint64_t Width = 24;
constexpr const char* ClearLine = "\r\x1b[K";

}  // namespace

ProgressBar::ProgressBar() : isTerminal_(isatty(STDERR_FILENO) != 0), nextDrawing_(Clock::now() + Interval) {}

ProgressBar::~ProgressBar() {
  if (isVisible_) std::fputs(ClearLine, stderr);
}

void ProgressBar::show(const std::string& task, uint64_t done, uint64_t total) {
  if (!isTerminal_ || Clock::now() < nextDrawing_) return;
  nextDrawing_ = Clock::now() + Interval;
  isVisible_ = true;
  std::string bar(Width * done / total, '#');
  std::fputs(fmt::format("{}[{:<{}}] {:3}% {:.45}", ClearLine, bar, Width, 100 * done / total, task).c_str(), stderr);
}

}  // namespace unweave::tools
