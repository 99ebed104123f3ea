#include "cpu/run/Launcher.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <thread>
#include <utility>

#include "analysis/block/SharedBytes.h"
#include "analysis/launch/Search.h"
#include "cpu/run/LongSum.h"
#include "cpu/run/PrivateCopy.h"
#include "cpu/run/Shares.h"
#include "cpu/run/Standstill.h"
#include "runtime/Determinism.h"
#include "runtime/Interrupt.h"
#include "runtime/MemoryPool.h"
#include "runtime/Print.h"
#include "runtime/ThreadPool.h"

namespace unweave::cpu {
namespace {

/// About as many instructions as can run while a core wakes.
constexpr double kCostPerWorker = 50'000;
/// Zeroing and merging this many bytes takes as long as one atomic addition.
constexpr double kBytesPerAtomic = 32;
/// Private copies take no more than twice the size of the arguments, and this.
constexpr uint64_t kCopyAllowance = uint64_t{16} << 20;
constexpr uint64_t kChunksPerShare = 4, kChunksPerWorkerInOrder = 32;
constexpr unsigned kMostFixedShares = 16;
constexpr uint64_t kFirstTapeBytes = 4096;
constexpr uint32_t kIterationsPerPoll = 4096;
/// The system would hand out more than it has, and then end the process.
const int64_t kMostTapeBytes = sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE);

uint64_t volumeOf(const std::array<uint32_t, 3>& shape) { return uint64_t{shape[0]} * shape[1] * shape[2]; }

void locate(uint64_t index, const std::array<uint32_t, 3>& shape, uint32_t (&position)[3]) {
  for (size_t axis = 0; axis < 3; index /= shape[axis++]) position[axis] = index % shape[axis];
}

/// What all the workers of one launch share.
struct Progress {
  std::atomic<bool> hasFailed = false;
  std::atomic<int64_t> tapeBytesLeft = kMostTapeBytes;
  Standstill standstill;
  /// Of the parameters that no worker has to itself.
  std::map<unsigned, LongSum> longSums;
};

class Worker : Frame {
 public:
  Worker(const LoweredKernel& kernel, const runtime::LaunchRecord& record, FrameNeeds needs, const Schedule& schedule,
         bool isFirst, Progress& progress)
      : kernel_(kernel),
        record_(record),
        progress_(progress),
        shared_(runtime::allocate(analysis::sharedBytesApart(*kernel.function) + record.sharedBytes)),
        storage_(runtime::allocate(needs.storageBytes)),
        ownsBuffer_(record.arguments.size(), schedule.workers == 1),
        longSums_(record.arguments.size()),
        longSumViews_(record.arguments.size()),
        cursors_(needs.tapes),
        tapes_(needs.tapes) {
    std::vector own(record.arguments.begin(), record.arguments.end());
    for (const SummedBuffer& buffer : schedule.copied) {
      ownsBuffer_[buffer.parameter] = true;
      runtime::Argument& argument = own[buffer.parameter];
      if (!isFirst) argument = copies_.emplace_back(argument.buffer, buffer.type).inPlaceOf(argument);
    }
    for (const runtime::Argument& argument : own) arguments_.push_back(argument.bits);
    for (unsigned parameter : kernel.longSums) {
      longSums_[parameter] = ownsBuffer_[parameter]
                                 ? &ownLongSums_.try_emplace(parameter, own[parameter].buffer, false).first->second
                                 : &progress.longSums.at(parameter);
      longSumViews_[parameter] = longSums_[parameter]->view();
    }
    kernel.boundsChecks.addArguments(record, arguments_, otherArrays_);
    static_cast<Frame&>(*this) = {arguments_.data(), ownsBuffer_.data(), shared_.get(),     storage_.get(),
                                  cursors_.data(),   &Worker::grow,      &Worker::printOne, &Worker::pollOnce};
    shared += analysis::sharedBytesApart(*kernel.function);
    iterationsUntilPoll = kIterationsPerPoll;
    if (!kernel.waits.empty()) waiter_.emplace(progress.standstill);
    std::ranges::copy(record.grid, gridDim);
    isAlone = schedule.workers == 1;
    drain = &Worker::drainSome;
    longSums = longSumViews_.data();
  }

  /// UBSan would look for a signature in front of the generated code, where there may be no page.
  [[clang::no_sanitize("function")]] void run(BlockFunction runBlock, uint64_t begin, uint64_t end) {
    locate(begin, record_.grid, blockIdx);
    for (uint64_t block = begin; block < end && !progress_.hasFailed.load(std::memory_order_relaxed); block += blocks) {
      pollInterrupt_();
      blocks = std::min<uint64_t>({kernel_.mostBlocksTogether, end - block, gridDim[0] - blockIdx[0]});
      Outcome outcome = runBlock(this);
      if (outcome == Outcome::MetNan) throw runtime::MetNan();
      if (outcome == Outcome::Failed) reportFailure();
      if (stop_) std::rethrow_exception(stop_);
      blockIdx[0] += blocks - 1;
      for (size_t axis = 0; axis < 3 && ++blockIdx[axis] == gridDim[axis]; ++axis) blockIdx[axis] = 0;
    }
  }

  void finish() {
    waiter_.reset();
    for (const auto& [parameter, sum] : ownLongSums_) sum.restore();
  }

  void mergeCopies(unsigned part, unsigned parts) const {
    for (const PrivateCopy& copy : copies_) copy.merge(part, parts);
  }

 private:
  static uint64_t drainSome(Frame* frame, uint64_t parameter, uint64_t address, uint64_t count) noexcept {
    static_cast<Worker&>(*frame).longSums_[parameter]->drain(address, count);
    return 0;
  }

  static uint64_t grow(Frame* frame, TapeCursor* tape, uint64_t bytes) noexcept try {
    auto& worker = static_cast<Worker&>(*frame);
    int64_t used = tape->top - tape->begin, had = tape->end - tape->begin;
    auto size = static_cast<int64_t>(std::max(2 * (had + bytes), kFirstTapeBytes));
    if (worker.progress_.tapeBytesLeft.fetch_sub(size - had) < size - had) return 0;
    runtime::Allocation larger = runtime::allocate(size);
    std::copy_n(tape->begin, used, larger.get());
    *tape = {larger.get(), larger.get() + used, larger.get() + size};
    worker.tapes_[tape - worker.cursors_.data()] = std::move(larger);
    return 1;
  } catch (const std::bad_alloc&) {
    return 0;
  }

  static uint64_t printOne(Frame* frame, uint64_t number, const uint64_t* arguments) {
    const ir::Op& op = *static_cast<Worker&>(*frame).kernel_.reported[number];
    runtime::print(op.attributes.text, {arguments, op.operands().size()});
    return 0;
  }

  /// Nothing can be thrown through the generated code.
  static uint64_t pollOnce(Frame* frame, uint64_t number) noexcept {
    auto& worker = static_cast<Worker&>(*frame);
    worker.iterationsUntilPoll = kIterationsPerPoll;
    try {
      worker.pollInterrupt_();
      const ir::Op& loop = *worker.kernel_.reported[number];
      if (worker.kernel_.waitAround(loop)) worker.wait(loop);
    } catch (...) {
      worker.stop_ = std::current_exception();
    }
    return worker.stop_ || worker.progress_.hasFailed;
  }

  void wait(const ir::Op& loop) {
    std::this_thread::yield();
    if (!waiter_->waits(std::exchange(isNewWait, false))) return;
    throw ir::Error(
        ir::ErrorKind::Launch,
        ir::Diagnostic{loop.location,
                       fmt::format("block ({},{},{}) waits here for a thread that cannot run until it has gone on",
                                   blockIdx[0], blockIdx[1], blockIdx[2]),
                       "on the CPU a thread can wait only for an earlier block or warp. Use __syncthreads(), "
                       "this_grid().sync() or a second launch, and release a lock inside the loop that takes it"});
  }

  [[noreturn]] void reportFailure() const {
    const ir::Op& op = *kernel_.reported[failedOp];
    uint32_t thread[3];
    locate(failedThread, record_.block, thread);
    if (op.hasFlag(ir::flag::Restarts)) throw runtime::MetNan();
    std::string who = analysis::describeThread(
        {thread[0], thread[1], thread[2]}, {blockIdx[0] + failedThread / kernel_.threads, blockIdx[1], blockIdx[2]});
    for (const LoweredKernel* kernel = &kernel_; kernel; kernel = kernel->atEdge.get())
      if (kernel->boundsChecks.contains(op))
        throw ir::Error(ir::ErrorKind::Launch, kernel->boundsChecks.describe(op, failedOperands, who, record_));
    bool isFail = op.is(ir::Opcode::Fail);
    std::string message = (isFail ? op.attributes.text : "out of memory for the record of a loop") + ", in " + who;
    std::string help = isFail ? "" : "check that the loop ends, or split its iterations over several launches";
    throw ir::Error(ir::ErrorKind::Launch, ir::Diagnostic{op.location, message, help});
  }

  const LoweredKernel& kernel_;
  const runtime::LaunchRecord& record_;
  Progress& progress_;
  runtime::Allocation shared_, storage_;
  std::vector<uint64_t> arguments_, otherArrays_;
  std::vector<uint8_t> ownsBuffer_;
  std::vector<LongSum*> longSums_;  ///< By parameter.
  std::vector<LongSumView> longSumViews_;
  std::map<unsigned, LongSum> ownLongSums_;
  std::vector<TapeCursor> cursors_;
  std::vector<runtime::Allocation> tapes_;
  std::vector<PrivateCopy> copies_;
  runtime::InterruptPoll pollInterrupt_;
  std::optional<Standstill::Member> waiter_;
  std::exception_ptr stop_;
};

Shares sharesFor(const LoweredKernel& kernel, uint64_t blocks, const Schedule& schedule) {
  if (schedule.hasFixedShares) return {blocks, schedule.workers, 1, 1};
  // Taken in increasing order, a block that waits for an earlier one waits for a worker that is running.
  if (kernel.keepsOrder) return {blocks, 1, schedule.workers * kChunksPerWorkerInOrder, 1};
  // Blocks that walk down columns gain more from each other than from a fair division.
  uint64_t least = kernel.prefetches.columnWalks.empty() ? 1 : kernel.mostBlocksTogether;
  return {blocks, schedule.workers, kChunksPerShare, least};
}

void runAll(const LoweredKernel& kernel, BlockFunction runBlock, FrameNeeds needs, const runtime::LaunchRecord& record,
            const Schedule& schedule) {
  Shares shares = sharesFor(kernel, volumeOf(record.grid), schedule);
  Progress progress;
  for (unsigned parameter : kernel.longSums)
    if (schedule.workers > 1 && std::ranges::count(schedule.copied, parameter, &SummedBuffer::parameter) == 0)
      progress.longSums.try_emplace(parameter, record.arguments[parameter].buffer, true);
  std::vector<std::unique_ptr<Worker>> workers(schedule.workers);
  auto work = [&](unsigned index) {
    std::unique_ptr<Worker>& worker = workers[index];
    for (size_t turn = 0; turn < (schedule.hasFixedShares ? 1 : shares.count()); ++turn) {
      for (std::optional<Shares::Chunk> chunk;
           !progress.hasFailed && (chunk = shares.take((index + turn) % shares.count()));) {
        if (!worker) worker = std::make_unique<Worker>(kernel, record, needs, schedule, index == 0, progress);
        worker->run(runBlock, chunk->begin, chunk->end);
      }
    }
    if (worker) worker->finish();
    // Non-temporal stores need it, to be seen by other cores.
    std::atomic_thread_fence(std::memory_order_seq_cst);
  };
  runtime::runOnWorkers(schedule.workers, work, &progress.hasFailed);
  for (const auto& [parameter, sum] : progress.longSums) sum.restore();
  if (schedule.copied.empty()) return;
  runtime::runOnWorkers(schedule.workers, [&](unsigned part) {
    for (const auto& worker : workers)
      if (worker) worker->mergeCopies(part, schedule.workers);
  });
}

/// With as many of these workers as the launch can keep busy.
Schedule scheduleWith(unsigned workers, const LoweredKernel& kernel, const runtime::LaunchRecord& record) {
  auto blocks = static_cast<double>(volumeOf(record.grid));
  double useful = std::min({blocks * kernel.blockCost / kCostPerWorker, blocks, double(workers)});
  Schedule schedule{std::max(static_cast<unsigned>(useful), 1U)};
  if (schedule.workers == 1) return schedule;

  uint64_t allowance = kCopyAllowance;
  for (const runtime::Argument& argument : record.arguments) allowance += 2 * argument.buffer.bytes;
  for (const SummedBuffer& buffer : kernel.sharing.summed) {
    uint64_t bytes = record.arguments[buffer.parameter].buffer.bytes * (schedule.workers - 1);
    // The doubles of a long sum take up to twice as much again, but few workers need them all.
    if (kernel.isLongSum(buffer.parameter)) bytes *= 2;
    if (bytes > allowance || double(bytes) > blocks * kernel.threads * buffer.additions * kBytesPerAtomic) continue;
    allowance -= bytes;
    schedule.copied.push_back(buffer);
  }
  return schedule;
}

bool isAllZero(const runtime::Buffer& buffer) {
  std::atomic<bool> hasBits = false;
  runtime::inSlices(buffer.bytes, [&](size_t begin, size_t bytes) {
    const std::byte* first = buffer.data + begin;
    if (bytes != 0 && (*first != std::byte{0} || std::memcmp(first, first + 1, bytes - 1) != 0)) hasBits = true;
  });
  return !hasBits;
}

/// The first terms of a long sum would be lost against a large total from earlier launches, so it starts from zeros.
void runFromZeros(const LoweredKernel& kernel, BlockFunction runBlock, FrameNeeds needs, runtime::LaunchRecord record) {
  std::vector arguments(record.arguments.begin(), record.arguments.end());
  std::vector<PrivateCopy> zeros;
  for (unsigned parameter : kernel.longSums) {
    runtime::Argument& argument = arguments[parameter];
    if (isAllZero(argument.buffer)) continue;
    argument = zeros.emplace_back(argument.buffer, ir::Type::F32).inPlaceOf(argument);
  }
  record.arguments = arguments;
  runAll(kernel, runBlock, needs, record, scheduleFor(kernel, record));
  for (const PrivateCopy& copy : zeros) copy.merge();
}

}  // namespace

// In deterministic mode the workers do not depend on how many threads there are to run them. Each sums its own share of
// the blocks into its own copies, which are merged in order. Where that cannot be, one worker does it all.
Schedule scheduleFor(const LoweredKernel& kernel, const runtime::LaunchRecord& record) {
  const Sharing& sharing = kernel.sharing;
  bool isOrderFree = !sharing.dependsOnOrder && sharing.summed.empty();
  if (isOrderFree || !runtime::isDeterministic()) return scheduleWith(runtime::workerCount(), kernel, record);
  for (unsigned workers = kMostFixedShares; workers > 1 && !sharing.dependsOnOrder; workers /= 2) {
    Schedule schedule = scheduleWith(workers, kernel, record);
    schedule.hasFixedShares = true;
    if (schedule.copied.size() == sharing.summed.size()) return schedule;
  }
  return {};
}

void launchBlocks(const LoweredKernel& kernel, BlockFunction runBlock, FrameNeeds needs,
                  const runtime::LaunchRecord& record) {
  try {
    if (kernel.longSums.empty()) return runAll(kernel, runBlock, needs, record, scheduleFor(kernel, record));
    runFromZeros(kernel, runBlock, needs, record);
  } catch (const std::bad_alloc&) {
    throw ir::Error(ir::ErrorKind::Launch,
                    ir::Diagnostic{kernel.function->location,
                                   fmt::format("out of memory while running '{}'", kernel.function->name),
                                   "use smaller local arrays, or fewer threads in a block"});
  }
}

}  // namespace unweave::cpu
