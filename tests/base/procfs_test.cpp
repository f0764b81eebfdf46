#include "base/procfs.h"

#include "support/files.h"

namespace fresco::test {
namespace {

class ProcfsTest : public testing::Test {
 protected:
  void write(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories((root_.path() / name).parent_path());
    root_.write(name, text);
  }
  [[nodiscard]] std::filesystem::path root() const { return root_.path(); }

 private:
  TempFolder root_;
};

TEST_F(ProcfsTest, AvailableRamIncludesThePageCache) {
  write("proc/meminfo", "MemTotal: 99 kB\nMemFree: 1 kB\nMemAvailable: 10 kB\n");
  EXPECT_EQ(procfs::available_ram_bytes(root()), 10240);
}

TEST_F(ProcfsTest, TheTightestCgroupFromTheProcessUpCounts) {
  write("proc/self/cgroup", "0::/slice/service\n");
  write("sys/fs/cgroup/slice/service/memory.max", "max\n");
  write("sys/fs/cgroup/other/memory.max", "1\n");
  EXPECT_EQ(procfs::room_in_cgroups(root()), SIZE_MAX);
  write("sys/fs/cgroup/slice/service/memory.max", "5000\n");
  write("sys/fs/cgroup/slice/service/memory.stat", "anon 1000\nfile 3000\n");
  EXPECT_EQ(procfs::room_in_cgroups(root()), 4000);
  write("sys/fs/cgroup/slice/memory.max", "3000\n");
  EXPECT_EQ(procfs::room_in_cgroups(root()), 3000);
  write("sys/fs/cgroup/memory.max", "2000\n");
  EXPECT_EQ(procfs::room_in_cgroups(root()), 2000);
}

TEST_F(ProcfsTest, TheFirstVersionOfCgroupsCountsToo) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/job\n");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/job/memory.stat", "rss 1\ntotal_rss 2000\n");
  EXPECT_EQ(procfs::room_in_cgroups(root()), 3000);
}

}  // namespace
}  // namespace fresco::test
