#include "backend/cuda/uploader.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/expert_fetcher.h"
#include "backend/cuda/launch/weight_tiles.h"

namespace fresco::cuda {
namespace {

constexpr std::size_t kStagingBytes = 64U << 20U;  // This holds several of the largest block tiles.
constexpr std::size_t kAlignment = 256;

/// Writes the rows of one block tile in row-major order. The matrix may end before the block tile does.
void write_rows(const Matrix& matrix, int block_tile, std::byte* codes) {
  const int first_row = block_tile * kBlockTileRows;
  const int rows = std::min(kBlockTileRows, matrix.rows() - first_row);
  EncodedRow source;
  for (int row = 0; row < rows; ++row) {
    matrix.read(first_row + row, source);
    std::memcpy(codes + row * source.codes.size(), source.codes.data(), source.codes.size());
  }
}

Buffer<std::byte> to_buffer(DeviceMemory memory) {
  return std::static_pointer_cast<std::byte>(Buffer<void>(std::move(memory)));
}

}  // namespace

Uploader::Uploader(std::optional<int> threads, cudaStream_t stream) : pool_(threads), stream_(stream) {
  for (StagingBuffer& buffer : staging_) buffer = {allocate_host(kStagingBytes), make_event()};
}

void Uploader::reserve(std::size_t bytes) {
  reserve_ = to_buffer(allocate_device(bytes));
  reserve_left_ = bytes / kAlignment * kAlignment;
}

Buffer<std::byte> Uploader::allocate(std::size_t bytes) {
  bytes = round_up(bytes, kAlignment);
  if (bytes > reserve_left_) return to_buffer(allocate_device(bytes));
  reserve_left_ -= bytes;
  return {reserve_, reserve_.get() + reserve_left_};
}

Weight Uploader::upload(const Matrix& matrix, const WeightRole& role, WeightView layout) {
  const Buffer<std::byte> memory = role.offloaded ? allocate_host(matrix.bytes()) : allocate(matrix.bytes());
  const auto send = [&](std::size_t offset, const void* from, std::size_t bytes) {
    check(cudaMemcpyAsync(memory.get() + offset, from, bytes, cudaMemcpyDefault, stream_), "uploading weights");
  };

  // The body is everything but the rows' scales. In either layout, a host thread writes one block tile of it at a time.
  const Encoding encoding = matrix.encoding();
  const int block_tiles = ceil_div(matrix.rows(), kBlockTileRows);
  std::vector<float> row_scales(area(block_tiles, kBlockTileRows));
  const std::size_t scale_bytes = encoding.has_row_scale() ? matrix.rows() * sizeof(float) : 0;
  const std::size_t body_bytes = matrix.bytes() - scale_bytes;
  const std::size_t block_tile_bytes = body_bytes / matrix.rows() * kBlockTileRows;
  const auto write_block_tiles = [&](int first, int count, std::byte* to) {
    pool_.for_each(count, [&](int i) {
      float* scales = &row_scales[area(first + i, kBlockTileRows)];
      if (layout.tiled) {
        write_block_tile(matrix, role, layout, first + i, to + i * block_tile_bytes, scales);
      } else {
        write_rows(matrix, first + i, to + i * block_tile_bytes);
      }
    });
  };

  if (role.offloaded) {
    write_block_tiles(0, block_tiles, memory.get());
  } else {
    const auto per_buffer = static_cast<int>(kStagingBytes / block_tile_bytes);
    for (int first = 0; first < block_tiles; first += per_buffer) {
      std::swap(staging_[0], staging_[1]);
      const StagingBuffer& buffer = staging_[0];
      check(cudaEventSynchronize(buffer.copied.get()), "uploading weights");
      write_block_tiles(first, std::min(per_buffer, block_tiles - first), buffer.memory.get());
      const std::size_t offset = first * block_tile_bytes;
      send(offset, buffer.memory.get(), std::min(per_buffer * block_tile_bytes, body_bytes - offset));
      check(cudaEventRecord(buffer.copied.get(), stream_), "uploading weights");
    }
  }
  if (scale_bytes > 0) send(body_bytes, row_scales.data(), scale_bytes);

  layout.data = memory.get();
  layout.waits_in_host = role.offloaded;
  return {memory, layout};
}

void Uploader::write_apart(const ExpertMatrix& experts, std::byte* to, std::size_t stride) {
  const WeightView& layout = experts.layout;
  const int block_tiles = layout.rows / experts.role.experts / kBlockTileRows;
  const std::size_t block_tile_bytes = area(layout.columns / k_tile_columns(layout.takes_fp8), k_tile_bytes(layout));
  pool_.for_each(experts.role.experts * block_tiles, [&](int index) {
    std::byte* expert = to + index / block_tiles * stride;
    auto* row_scales = reinterpret_cast<float*>(expert + block_tiles * block_tile_bytes);
    const int own = index % block_tiles;
    write_block_tile(experts.matrix, experts.role, layout, index, expert + own * block_tile_bytes,
                     row_scales + area(own, kBlockTileRows));
  });
}

std::shared_ptr<OffloadedExperts> Uploader::upload_offloaded(const ExpertMatrix& gate_up, const ExpertMatrix& down,
                                                             int resident) {
  const int experts = gate_up.role.experts;
  const std::size_t down_offset = gate_up.matrix.bytes() / experts;
  const std::size_t expert_bytes = down_offset + down.matrix.bytes() / experts;
  auto layer = std::make_shared<OffloadedExperts>(
      OffloadedExperts{.experts = experts,
                       .resident = resident,
                       .expert_bytes = expert_bytes,
                       .down_offset = down_offset,
                       .host = allocate_host(experts * expert_bytes),
                       .slots = allocate(resident * expert_bytes),
                       .homes = to_buffer(allocate_device(area(2, experts) * sizeof(OffloadedExperts::Home)))});
  write_apart(gate_up, layer->host.get(), expert_bytes);
  write_apart(down, layer->host.get() + down_offset, expert_bytes);
  check(
      cudaMemcpyAsync(layer->slots.get(), layer->host.get(), resident * expert_bytes, cudaMemcpyHostToDevice, stream_),
      "uploading weights");
  layer->publish_homes(std::vector<OffloadedExperts::Home>(experts), stream_);
  return layer;
}

}  // namespace fresco::cuda
