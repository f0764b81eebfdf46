#include <gtest/gtest.h>

#include <csignal>

#include "backend/vulkan/gpu.h"
#include "base/host.h"
#include "runtime/devices.h"

namespace fresco::test {
namespace {

using Kind = vulkan::Gpu::Kind;

TEST(GpuListTest, TheBestIsTheLargestUsableOneOfTheBestKind) {
  vulkan::GpuList list;
  EXPECT_EQ(list.best(), std::nullopt);
  const auto best_after = [&](const vulkan::Gpu& gpu) {
    list.gpus.push_back(gpu);
    return list.best();
  };
  EXPECT_EQ(best_after({.kind = Kind::discrete, .problem = "too old", .memory_bytes = 99}), std::nullopt);
  EXPECT_EQ(best_after({.kind = Kind::software, .memory_bytes = 64}), 1);
  EXPECT_EQ(best_after({.kind = Kind::integrated, .memory_bytes = 32}), 2);
  EXPECT_EQ(best_after({.kind = Kind::discrete, .memory_bytes = 8}), 3);
  EXPECT_EQ(best_after({.kind = Kind::discrete, .memory_bytes = 16}), 4);
  EXPECT_EQ(best_after({.kind = Kind::discrete, .memory_bytes = 16}), 4);
}

// The other tests' silence means something only if the layers are there, and end a process that they object to.
TEST(ValidationDeathTest, StopsAMisuseOfVulkan) {
  if (!environment_variable("FRESCO_TEST_LAVAPIPE")) GTEST_SKIP() << "the validation layers are off";
  const auto copy_onto_itself = [](std::size_t distance) {
    const Backends backends = open_backends({.device = "vulkan"});
    const Buffer<std::byte> buffer = backends.front()->allocate<std::byte>(64);
    backends.front()->copy(buffer.get() + distance, buffer.get(), 32);
  };
  EXPECT_EXIT(copy_onto_itself(16), testing::KilledBySignal(SIGTRAP), "");
  copy_onto_itself(32);
}

}  // namespace
}  // namespace fresco::test
