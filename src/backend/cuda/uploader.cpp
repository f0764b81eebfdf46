#include "backend/cuda/uploader.h"

#include <algorithm>

namespace fresco::cuda {
namespace {

constexpr std::size_t kStageElements = 32U << 20U;

}  // namespace

Uploader::Uploader(std::optional<int> threads) : pool_(threads) {
  for (Stage& stage : stages_) stage = {allocate_pinned(kStageElements * sizeof(Bf16)), make_event()};
}

void Uploader::upload(const Matrix& matrix, Bf16* to, cudaStream_t stream) {
  for (std::size_t first = 0; first < matrix.size(); first += kStageElements) {
    std::swap(stages_[0], stages_[1]);
    const Stage& stage = stages_[0];
    const std::span piece(static_cast<Bf16*>(stage.memory.get()), std::min(kStageElements, matrix.size() - first));
    check(cudaEventSynchronize(stage.copied.get()), "uploading weights");
    matrix.read(pool_, first, piece);
    check(cudaMemcpyAsync(to + first, piece.data(), piece.size_bytes(), cudaMemcpyHostToDevice, stream),
          "uploading weights");
    check(cudaEventRecord(stage.copied.get(), stream), "uploading weights");
  }
}

}  // namespace fresco::cuda
