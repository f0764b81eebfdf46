#include "backend/vulkan/weights.h"

#include <algorithm>

#include "backend/vulkan/strips.h"

namespace fresco::vulkan {
namespace {

WeightView view_of(const Matrix& matrix, const std::byte* data, const Gpu& gpu) {
  const Encoding encoding = matrix.encoding();
  const bool fits_int8 = encoding.kind == Encoding::Kind::affine && encoding.group >= kInt8Group;
  return {.data = data,
          .rows = matrix.rows(),
          .columns = matrix.columns(),
          .encoding = encoding,
          .tiled = encoding != kBf16,
          .multiplies_int8 = fits_int8 && gpu.has_integer_dot && !gpu.matrices};
}

HostBuffer lay_out_on_host(Queue& queue, ThreadPool& pool, const Matrix& matrix) {
  HostBuffer buffer = queue.allocate_on_host(matrix.bytes());
  lay_out(matrix, 0, {buffer.mapped, matrix.bytes()}, pool);
  return buffer;
}

}  // namespace

Weight upload(Queue& queue, ThreadPool& pool, const Matrix& matrix, const WeightRole& role) {
  const Buffer<std::byte> memory =
      role.offloaded ? lay_out_on_host(queue, pool, matrix).address : queue.allocate(matrix.bytes());
  Weight weight{memory, view_of(matrix, memory.get(), queue.gpu())};
  weight.view.waits_in_host = role.offloaded;
  if (role.offloaded) return weight;

  const int row_bytes = matrix.encoding().row_bytes(matrix.columns());
  const int piece_rows = static_cast<int>(Queue::kStagingBytes / area(kStripRows, row_bytes)) * kStripRows;
  for (int first = 0; first < matrix.rows(); first += piece_rows) {
    const std::size_t bytes = area(std::min(piece_rows, matrix.rows() - first), row_bytes);
    lay_out(matrix, first, queue.stage(memory.get() + area(first, row_bytes), bytes), pool);
  }
  return weight;
}

OffloadedLayer::OffloadedLayer(Queue& queue, ThreadPool& pool, const std::array<Matrix, 2>& matrices, int experts,
                               int resident)
    : queue_(queue),
      experts_(experts),
      placement_(experts, resident),
      loads_(queue.allocate_on_host(experts * sizeof(int))) {
  std::ranges::transform(matrices, parts_.begin(), [&](const Matrix& matrix) {
    Part part{.expert_bytes = matrix.bytes() / experts, .host = lay_out_on_host(queue, pool, matrix)};
    part.slots = queue.allocate(resident * part.expert_bytes);
    part.homes = queue.allocate(experts * sizeof(Address));
    part.view = view_of(matrix, part.homes.get(), queue.gpu());
    return part;
  });
  std::fill_n(loads_.mapped, experts * sizeof(int), std::byte{});
  for (int expert = 0; expert < resident; ++expert) copy_to_slot(expert);
  publish_homes();
}

std::size_t OffloadedLayer::place_for_next_pass() {
  const std::span loads(reinterpret_cast<int*>(loads_.mapped), experts_);
  const std::vector<int> missing = placement_.place(loads);
  std::ranges::fill(loads, 0);  // The next pass may not reach this layer.
  std::size_t copied_bytes = 0;
  for (const int expert : missing) {
    if (placement_.slot_of(expert) != ExpertPlacement::kNoSlot) copied_bytes += copy_to_slot(expert);
  }
  if (copied_bytes > 0) publish_homes();
  return copied_bytes + missing.size() * (parts_[0].expert_bytes + parts_[1].expert_bytes);
}

std::size_t OffloadedLayer::copy_to_slot(int expert) {
  std::size_t bytes = 0;
  for (const Part& part : parts_) {
    std::byte* slot = part.slots.get() + placement_.slot_of(expert) * part.expert_bytes;
    queue_.copy(slot, part.host.address.get() + expert * part.expert_bytes, part.expert_bytes);
    bytes += part.expert_bytes;
  }
  return bytes;
}

void OffloadedLayer::publish_homes() {
  for (const Part& part : parts_) {
    std::vector<Address> homes(experts_);
    for (int expert = 0; expert < experts_; ++expert) {
      const int slot = placement_.slot_of(expert);
      homes[expert] = slot == ExpertPlacement::kNoSlot ? part.host.address.get() + expert * part.expert_bytes
                                                       : part.slots.get() + slot * part.expert_bytes;
    }
    queue_.write(part.homes.get(), std::as_bytes(std::span(homes)));
  }
}

}  // namespace fresco::vulkan
