#include "backend/cuda/uploader.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/launch/weight_tiles.h"

namespace fresco::cuda {
namespace {

constexpr std::size_t kStageBytes = 64U << 20U;  // several of the widest bands
constexpr std::size_t kAlignment = 256;

void write_rows(const Matrix& matrix, int band, std::byte* codes, float* row_scales) {
  EncodedRow source;
  for (int row = 0; row < std::min(kBandRows, matrix.rows() - band * kBandRows); ++row) {
    matrix.read(band * kBandRows + row, source);
    std::memcpy(codes + row * source.codes.size(), source.codes.data(), source.codes.size());
    if (matrix.encoding().has_row_scale()) row_scales[row] = source.row_scale;
  }
}

template <class Memory>
Buffer<std::byte> shared(Memory memory) {
  return std::static_pointer_cast<std::byte>(Buffer<void>(std::move(memory)));
}

}  // namespace

Uploader::Uploader(std::optional<int> threads, cudaStream_t stream) : pool_(threads), stream_(stream) {
  for (Stage& stage : stages_) stage = {allocate_pinned(kStageBytes), make_event()};
}

void Uploader::reserve(std::size_t bytes) {
  reserve_ = shared(allocate_device(bytes));
  reserve_left_ = bytes / kAlignment * kAlignment;
}

Buffer<std::byte> Uploader::allocate(std::size_t bytes) {
  bytes = round_up(bytes, kAlignment);
  if (bytes > reserve_left_) return shared(allocate_device(bytes));
  reserve_left_ -= bytes;
  return {reserve_, reserve_.get() + reserve_left_};
}

Weight Uploader::upload(const Matrix& matrix, const WeightRole& role, bool tiled) {
  const Buffer<std::byte> memory = role.offloaded ? shared(allocate_pinned(matrix.bytes())) : allocate(matrix.bytes());
  const auto send = [&](std::size_t offset, const void* from, std::size_t bytes) {
    check(cudaMemcpyAsync(memory.get() + offset, from, bytes, cudaMemcpyDefault, stream_), "uploading weights");
  };
  const Encoding encoding = matrix.encoding();
  const int bands = ceil_div(matrix.rows(), kBandRows);
  std::vector<float> row_scales(area(bands, kBandRows));
  const std::size_t scale_bytes = encoding.has_row_scale() ? matrix.rows() * sizeof(float) : 0;
  const std::size_t body_bytes = matrix.bytes() - scale_bytes;
  const std::size_t stride = body_bytes / matrix.rows() * kBandRows;
  const auto write = [&](int first, int count, std::byte* to) {
    pool_.for_each(count, [&](int i) {
      float* scales = &row_scales[area(first + i, kBandRows)];
      if (tiled) {
        write_band(matrix, role, first + i, to + i * stride, scales);
      } else {
        write_rows(matrix, first + i, to + i * stride, scales);
      }
    });
  };

  if (role.offloaded) write(0, bands, memory.get());
  const auto stage_bands = static_cast<int>(kStageBytes / stride);
  for (int first = 0; first < bands && !role.offloaded; first += stage_bands) {
    std::swap(stages_[0], stages_[1]);
    const Stage& stage = stages_[0];
    check(cudaEventSynchronize(stage.copied.get()), "uploading weights");
    write(first, std::min(stage_bands, bands - first), static_cast<std::byte*>(stage.memory.get()));
    send(first * stride, stage.memory.get(), std::min(stage_bands * stride, body_bytes - first * stride));
    check(cudaEventRecord(stage.copied.get(), stream_), "uploading weights");
  }
  if (scale_bytes > 0) send(body_bytes, row_scales.data(), scale_bytes);
  WeightView view{memory.get(), matrix.rows(), matrix.columns(), encoding, tiled};
  if (!tiled) view.fp8_scales = row_scales_of(view);
  return {memory, view};
}

}  // namespace fresco::cuda
