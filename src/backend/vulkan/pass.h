#pragma once

#include "backend/vulkan/memory.h"
#include "backend/vulkan/recorder.h"

namespace fresco::vulkan {

/// Compiles each kernel when a pass first needs it.
class Pipelines {
 public:
  explicit Pipelines(const Device& device);

  [[nodiscard]] vk::PipelineLayout layout() const { return layout_; }
  vk::Pipeline of(const Kernel& kernel);

 private:
  const Device& device_;
  vk::raii::PipelineLayout layout_;
  std::map<Kernel, vk::raii::Pipeline> pipelines_;
};

/// Makes all later commands wait for all earlier ones, and see what they wrote.
void record_barrier(const vk::raii::CommandBuffer& commands);
void record_copy(const vk::raii::CommandBuffer& commands, const Memory& memory, void* to, const void* from,
                 std::size_t bytes);

/// What recording needs, and outlives every pass.
struct Workshop {
  const Device& device;
  const Memory& memory;
  Pipelines pipelines{device};
  vk::raii::CommandPool pool{device.handle, vk::CommandPoolCreateInfo({}, device.queue_family)};

  [[nodiscard]] vk::raii::CommandBuffer begin_commands() const;
};

/// A recorded pass. It is one command buffer, unless that could run long enough to trip a desktop's watchdog.
class Pass final : public Recorder {
 public:
  /// A pass that is `timed` runs its launches one by one, and notes the time after each.
  Pass(Workshop& workshop, std::span<std::byte> scratch, bool timed);

  /// Frees the scratch of the operation before.
  void begin_operation() { scratch_used_ = 0; }
  void finish_recording();

  /// If this is more than it was given, the pass must not run.
  [[nodiscard]] std::size_t scratch_wanted() const { return scratch_wanted_; }
  /// Each is to be submitted by itself.
  [[nodiscard]] const std::vector<vk::raii::CommandBuffer>& parts() const { return parts_; }
  /// Of a timed pass that has run.
  [[nodiscard]] std::vector<KernelTime> times() const;

  [[nodiscard]] const Gpu& gpu() const override { return workshop_.device.gpu; }
  [[nodiscard]] std::size_t bytes_from(const void* address) const override;
  void fill_with_zeros(void* to, std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes) override;

 private:
  void* scratch_bytes(std::size_t bytes) override;
  void launch_with_bytes(const Launch& what, std::span<const std::byte> arguments) override;
  [[nodiscard]] bool has_room() const { return scratch_wanted_ <= scratch_.size(); }
  void note_time(const char* name);

  Workshop& workshop_;
  std::span<std::byte> scratch_;
  std::size_t scratch_used_ = 0;
  std::size_t scratch_wanted_ = 0;
  std::vector<vk::raii::CommandBuffer> parts_;
  double part_flops_ = 0;
  std::optional<vk::raii::QueryPool> timestamps_;
  std::vector<const char*> timed_names_;
};

}  // namespace fresco::vulkan
