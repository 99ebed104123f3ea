#include "runtime/AvailableMemory.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

namespace unweave::runtime {
namespace {

class AvailableMemory : public testing::Test {
 protected:
  AvailableMemory() { write("proc/meminfo", "MemTotal: 900 kB\nMemFree: 1 kB\nMemAvailable: 500 kB\n"); }
  ~AvailableMemory() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  std::filesystem::path root_ = testing::TempDir() + "unweave-memory-" + std::to_string(getpid());
};

TEST_F(AvailableMemory, IsTheSystemsWithoutALimit) {
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(availableMemory(root_), 500u * 1024);
}

TEST_F(AvailableMemory, IsTheLeastRoomOfAnyGroupAbove) {
  write("proc/self/cgroup", "0::/job/step\n");
  write("sys/fs/cgroup/job/step/memory.max", "9000\n");
  write("sys/fs/cgroup/job/memory.max", "5000\n");
  write("sys/fs/cgroup/job/memory.current", "3000\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 2000\ninactive_file 700\n");
  EXPECT_EQ(availableMemory(root_), 2700u);
}

TEST_F(AvailableMemory, StaysBelowThrottling) {
  write("proc/self/cgroup", "0::/job\n");
  write("sys/fs/cgroup/job/memory.max", "max\n");
  write("sys/fs/cgroup/job/memory.high", "4000\n");
  write("sys/fs/cgroup/job/memory.current", "3000\n");
  EXPECT_EQ(availableMemory(root_), 1000u);
}

TEST_F(AvailableMemory, IsWhatCanBeCommittedWhereNothingMoreIsGiven) {
  write("proc/meminfo", "MemAvailable: 500 kB\nCommitLimit: 400 kB\nCommitted_AS: 300 kB\n");
  write("proc/sys/vm/overcommit_memory", "0\n");
  EXPECT_EQ(availableMemory(root_), 500u * 1024);
  write("proc/sys/vm/overcommit_memory", "2\n");
  EXPECT_EQ(availableMemory(root_), 100u * 1024);
}

TEST_F(AvailableMemory, IsWhatUlimitLeaves) {
  for (auto [resource, usage] : {std::pair(RLIMIT_AS, "VmSize: "), std::pair(RLIMIT_DATA, "VmData: ")}) {
    rlimit old = {};
    getrlimit(resource, &old);
    // It is high enough not to hinder this process.
    rlimit limit = {std::min(old.rlim_max, rlim_t{1} << 60) / 1024 * 1024, old.rlim_max};
    write("proc/self/status", usage + std::to_string(limit.rlim_cur / 1024 - 7) + " kB\n");
    setrlimit(resource, &limit);
    EXPECT_EQ(availableMemory(root_), 7u * 1024);
    setrlimit(resource, &old);
  }
}

TEST_F(AvailableMemory, ReadsTheFirstVersionOfControlGroups) {
  write("proc/self/cgroup", "5:cpu:/a\n4:memory:/a\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n");
  EXPECT_EQ(availableMemory(root_), 4000u);
}

}  // namespace
}  // namespace unweave::runtime
