#include "backend/cuda/uploader.h"

#include <algorithm>
#include <cstring>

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

template <class Memory>
Buffer<std::byte> to_buffer(Memory memory) {
  return std::static_pointer_cast<std::byte>(Buffer<void>(std::move(memory)));
}

}  // namespace

Uploader::Uploader(std::optional<int> threads, cudaStream_t stream) : pool_(threads), stream_(stream) {
  for (StagingBuffer& buffer : staging_) buffer = {allocate_pinned(kStagingBytes), make_event()};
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
  const Buffer<std::byte> memory =
      role.offloaded ? to_buffer(allocate_pinned(matrix.bytes())) : allocate(matrix.bytes());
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
      write_block_tiles(first, std::min(per_buffer, block_tiles - first), static_cast<std::byte*>(buffer.memory.get()));
      const std::size_t offset = first * block_tile_bytes;
      send(offset, buffer.memory.get(), std::min(per_buffer * block_tile_bytes, body_bytes - offset));
      check(cudaEventRecord(buffer.copied.get(), stream_), "uploading weights");
    }
  }
  if (scale_bytes > 0) send(body_bytes, row_scales.data(), scale_bytes);

  layout.data = memory.get();
  return {memory, layout};
}

}  // namespace fresco::cuda
