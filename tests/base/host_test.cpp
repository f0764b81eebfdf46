#include "base/host.h"

#include "support/files.h"

namespace fresco::test {
namespace {

class HostTest : public testing::Test {
 protected:
  void SetUp() override { write("proc/meminfo", "MemTotal: 99 kB\nMemAvailable: 10 kB\n"); }

  void write(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories((root_.path() / name).parent_path());
    root_.write(name, text);
  }
  [[nodiscard]] std::size_t available() const { return available_host_bytes(root_.path()); }

 private:
  TempFolder root_;
};

TEST_F(HostTest, TheTightestCgroupFromTheProcessUpCounts) {
  write("proc/self/cgroup", "0::/slice/service\n");
  write("sys/fs/cgroup/slice/service/memory.max", "max\n");
  write("sys/fs/cgroup/other/memory.max", "1\n");
  EXPECT_EQ(available(), 10240);
  write("sys/fs/cgroup/slice/service/memory.max", "5000\n");
  write("sys/fs/cgroup/slice/service/memory.stat", "anon 1000\nfile 3000\n");
  EXPECT_EQ(available(), 4000);
  write("sys/fs/cgroup/slice/memory.max", "3000\n");
  EXPECT_EQ(available(), 3000);
  write("sys/fs/cgroup/memory.max", "2000\n");
  EXPECT_EQ(available(), 2000);
}

TEST_F(HostTest, TheFirstVersionOfCgroupsCountsToo) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/job\n");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/job/memory.stat", "rss 1\ntotal_rss 2000\n");
  EXPECT_EQ(available(), 3000);
}

}  // namespace
}  // namespace fresco::test
