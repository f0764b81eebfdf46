#include "backend/vulkan/pass.h"

#include <cmath>

#include "backend/vulkan/spirv.h"
#include "base/error.h"

namespace fresco::vulkan {
namespace {

constexpr std::size_t kScratchAlignment = 256;
constexpr int kLargestGrid = 65535;  // That every device takes.
constexpr std::uint32_t kMostTimestamps = 32768;

/// Watchdogs allow a submission 2 seconds or more. This much work takes under half a second on a card with matrix
/// units and 10 TFLOP/s, and on any other GPU with 0.5. So a card's step at a short context is a single submission.
double flops_of_a_submission(const Gpu& gpu) { return gpu.kind == Gpu::Kind::discrete && gpu.matrices ? 5e12 : 2.5e11; }

}  // namespace

Pipelines::Pipelines(const Device& device) : device_(device), layout_(nullptr) {
  const vk::PushConstantRange arguments(vk::ShaderStageFlagBits::eCompute, 0, Recorder::kMostArgumentBytes);
  layout_ = device.handle.createPipelineLayout(vk::PipelineLayoutCreateInfo().setPushConstantRanges(arguments));
}

vk::Pipeline Pipelines::of(const Kernel& kernel) {
  if (const auto found = pipelines_.find(kernel); found != pipelines_.end()) return found->second;
  std::vector<vk::SpecializationMapEntry> entries;
  std::vector<int> values;
  for (const auto& [id, value] : kernel.constants) {
    entries.emplace_back(id, values.size() * sizeof(int), sizeof(int));
    values.push_back(value);
  }
  const auto constants = vk::SpecializationInfo().setMapEntries(entries).setData<int>(values);
  const std::span code = spirv_of(kernel.shader);
  const vk::raii::ShaderModule shader(device_.handle, vk::ShaderModuleCreateInfo({}, code.size_bytes(), code.data()));
  vk::PipelineShaderStageCreateInfo stage({}, vk::ShaderStageFlagBits::eCompute, shader, "main", &constants);
  const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups(kernel.subgroup_size);
  if (kernel.subgroup_size > 0)
    stage.setFlags(vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroups).setPNext(&subgroups);
  const vk::ComputePipelineCreateInfo info(vk::PipelineCreateFlagBits::eDispatchBase, stage, layout_);
  return pipelines_.try_emplace(kernel, device_.handle, nullptr, info).first->second;
}

void record_barrier(const vk::raii::CommandBuffer& commands) {
  using Access = vk::AccessFlagBits;
  constexpr auto kStages = vk::PipelineStageFlagBits::eComputeShader | vk::PipelineStageFlagBits::eTransfer;
  constexpr auto kWrites = Access::eShaderWrite | Access::eTransferWrite;
  commands.pipelineBarrier(kStages, kStages, {},
                           vk::MemoryBarrier(kWrites, kWrites | Access::eShaderRead | Access::eTransferRead), {}, {});
}

void record_copy(const vk::raii::CommandBuffer& commands, const Memory& memory, void* to, const void* from,
                 std::size_t bytes) {
  const Memory::Region source = memory.region_at(from);
  const Memory::Region target = memory.region_at(to);
  record_barrier(commands);
  commands.copyBuffer(source.buffer, target.buffer, vk::BufferCopy(source.offset, target.offset, bytes));
}

vk::raii::CommandBuffer Workshop::begin_commands() const {
  vk::raii::CommandBuffers buffers(device.handle, {pool, vk::CommandBufferLevel::ePrimary, 1});
  buffers.front().begin({});
  return std::move(buffers.front());
}

Pass::Pass(Workshop& workshop, std::span<std::byte> scratch, bool timed) : workshop_(workshop), scratch_(scratch) {
  parts_.push_back(workshop_.begin_commands());
  if (!timed) return;
  timestamps_.emplace(workshop_.device.handle, vk::QueryPoolCreateInfo({}, vk::QueryType::eTimestamp, kMostTimestamps));
  parts_.back().resetQueryPool(*timestamps_, 0, kMostTimestamps);
  note_time("start");
}

void Pass::finish_recording() { parts_.back().end(); }

std::vector<KernelTime> Pass::times() const {
  if (!timestamps_) return {};
  const auto count = static_cast<std::uint32_t>(timed_names_.size());
  const std::vector ticks =
      timestamps_
          ->getResults<std::uint64_t>(0, count, count * sizeof(std::uint64_t), sizeof(std::uint64_t),
                                      vk::QueryResultFlagBits::e64 | vk::QueryResultFlagBits::eWait)
          .value;
  const double tick_milliseconds = workshop_.device.physical.getProperties().limits.timestampPeriod / 1e6;
  std::vector<KernelTime> times;
  for (std::size_t i = 1; i < count; ++i) {
    times.push_back({timed_names_[i], static_cast<double>(ticks[i] - ticks[i - 1]) * tick_milliseconds});
  }
  return times;
}

std::size_t Pass::bytes_from(const void* address) const { return workshop_.memory.region_at(address).bytes; }

void Pass::fill_with_zeros(void* to, std::size_t bytes) {
  if (!has_room()) return;
  const Memory::Region target = workshop_.memory.region_at(to);
  record_barrier(parts_.back());
  parts_.back().fillBuffer(target.buffer, target.offset, bytes, 0);
  note_time("clear");
}

void Pass::copy(void* to, const void* from, std::size_t bytes) {
  if (!has_room()) return;
  record_copy(parts_.back(), workshop_.memory, to, from, bytes);
  note_time("copy");
}

void* Pass::scratch_bytes(std::size_t bytes) {
  const std::size_t offset = scratch_used_;
  scratch_used_ += round_up(bytes, kScratchAlignment);
  scratch_wanted_ = std::max(scratch_wanted_, scratch_used_);
  return scratch_.data() + offset;
}

void Pass::launch_with_bytes(const Launch& what, std::span<const std::byte> arguments) {
  const int width = std::max(what.grid[0], 1);
  const int height = std::max(what.grid[1], 1);
  if (std::ranges::max(what.grid) > kLargestGrid) {
    fail(ErrorKind::device, "a pass has too many rows for Vulkan ({}); lower `parallel`", what.name);
  }
  const vk::Pipeline pipeline = workshop_.pipelines.of(what.kernel);
  if (what.order == Order::after || timestamps_) record_barrier(parts_.back());

  const double most_flops = flops_of_a_submission(gpu());
  const int slices = std::clamp(static_cast<int>(std::ceil(what.flops / most_flops)), 1, height);
  const int slice_height = ceil_div(height, slices);
  for (int first = 0; first < height; first += slice_height) {
    if (part_flops_ > 0 && part_flops_ + what.flops / slices > most_flops) {
      parts_.back().end();
      parts_.push_back(workshop_.begin_commands());
      part_flops_ = 0;
    }
    part_flops_ += what.flops / slices;
    const vk::raii::CommandBuffer& commands = parts_.back();
    commands.bindPipeline(vk::PipelineBindPoint::eCompute, pipeline);
    commands.pushConstants<std::byte>(workshop_.pipelines.layout(), vk::ShaderStageFlagBits::eCompute, 0, arguments);
    commands.dispatchBase(0, first, 0, width, std::min(slice_height, height - first), std::max(what.grid[2], 1));
  }
  note_time(what.name);
}

void Pass::note_time(const char* name) {
  if (!timestamps_ || timed_names_.size() == kMostTimestamps) return;
  parts_.back().writeTimestamp(vk::PipelineStageFlagBits::eBottomOfPipe, *timestamps_, timed_names_.size());
  timed_names_.push_back(name);
}

}  // namespace fresco::vulkan
