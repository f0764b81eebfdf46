#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "backend/cpu/memory_costs.h"
#include "backend/cpu/panel_math.h"
#include "base/error.h"
#include "base/host.h"
#include "base/os.h"
#include "base/stopwatch.h"

namespace fresco {

DeviceTraits CpuBackend::traits() const {
  const int threads = workspace_.pool.threads();
  return {.name = fmt::format("CPU, {} thread{}", threads, threads == 1 ? "" : "s"),
          .row_granule = 1,
          .prompt_chunk = 512,
          .ranks_here = group_ ? group_->ranks() : 0};
}

MemoryUse CpuBackend::memory() const {
  return {.free_bytes = available_host_bytes(), .peak_bytes = os::peak_resident_bytes()};
}

MemoryCosts CpuBackend::memory_costs() const { return cpu::memory_costs(workspace_.pool.threads(), group_ != nullptr); }

// calloc leaves large blocks untouched, so the KV cache takes memory only as the context fills.
Buffer<void> CpuBackend::allocate_bytes(std::size_t bytes) {
  void* memory = std::calloc(std::max<std::size_t>(bytes, 1), 1);
  if (memory == nullptr) {
    fail(ErrorKind::device, "cannot allocate {:.2f} GB of RAM; free some, or lower `context_tokens`", gigabytes(bytes));
  }
  return {memory, std::free};
}

// Rows are stored as `GemmWeights` describes.
Weight CpuBackend::upload(const Matrix& matrix, const WeightRole& /*role*/) {
  constexpr int kTaskRows = 64;
  const Encoding encoding = matrix.encoding();
  const auto weight = [&](const Buffer<const void>& memory) {
    return Weight{memory, {static_cast<const std::byte*>(memory.get()), matrix.rows(), matrix.columns(), encoding}};
  };
  if (matrix.resident()) return weight(matrix.resident());
  const Buffer<std::byte> copy = allocate<std::byte>(matrix.bytes());
  const int row_bytes = encoding.row_bytes(matrix.columns());
  workspace_.pool.for_each(ceil_div(matrix.rows(), kTaskRows), [&](int task) {
    EncodedRow row;
    const int end = std::min((task + 1) * kTaskRows, matrix.rows());
    for (int index = task * kTaskRows; index < end; ++index) {
      matrix.read(index, row);
      std::byte* out = copy.get() + area(index, row_bytes);
      std::memcpy(out, row.codes.data(), row.codes.size());
      row.store_groups(0, row.columns, out + row.codes.size());
      if (encoding.has_row_scale()) std::memcpy(out + row_bytes - sizeof(float), &row.row_scale, sizeof(float));
    }
  });
  return weight(copy);
}

void CpuBackend::write(void* to, std::span<const std::byte> from) {
  std::ranges::copy(from, static_cast<std::byte*>(to));
}

void CpuBackend::copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }

void CpuBackend::read(const void* from, std::span<std::byte> to) {
  std::copy_n(static_cast<const std::byte*>(from), to.size(), to.begin());
}

void CpuBackend::run(const PassShape& /*shape*/, const Wiring& wiring) { profile(wiring); }

std::vector<KernelTime> CpuBackend::profile(const Wiring& wiring) {
  times_.clear();
  wiring();
  return times_;
}

double CpuBackend::measure_read_bandwidth() {
  constexpr int kRounds = 3;
  constexpr int kPieces = 256;
  constexpr std::size_t kPieceFloats = 1U << 20U;  // a gibibyte in all, far beyond any cache
  const std::vector<float> values(kPieces * kPieceFloats, 1);
  std::vector<float> sums(kPieces);
  double best_seconds = std::numeric_limits<double>::max();
  for (int round = 0; round < kRounds; ++round) {
    const Stopwatch watch;
    workspace_.pool.for_each(kPieces,
                             [&](int i) { sums[i] = cpu::sum_floats(&values[i * kPieceFloats], kPieceFloats); });
    best_seconds = std::min(best_seconds, watch.seconds());
  }
  return static_cast<double>(values.size() * sizeof(float)) / best_seconds;
}

template <class Operation>
void CpuBackend::timed(const char* name, void (*kernel)(cpu::Workspace&, const Operation&), const Operation& op) {
  const Stopwatch watch;
  kernel(workspace_, op);
  times_.push_back({name, watch.milliseconds()});
}

void CpuBackend::all_reduce(const AllReduce& op) {
  const Stopwatch watch;
  if (group_) cpu::all_reduce(workspace_, op, *group_, rank_);
  times_.push_back({"all_reduce", watch.milliseconds()});
}

void CpuBackend::abandon_ranks() {
  if (group_) group_->abandon();
}

void CpuBackend::clear(std::span<int> counters) { std::ranges::fill(counters, 0); }
void CpuBackend::embed(const Embed& op) { timed("embed", cpu::embed, op); }
void CpuBackend::linear(const Linear& op) { timed(op.name, cpu::linear, op); }
void CpuBackend::add_rms_norm(const AddRmsNorm& op) { timed("add_rms_norm", cpu::add_rms_norm, op); }
void CpuBackend::attention(const Attention& op) {
  timed(op.window > 0 ? "attention.sliding" : "attention.global", cpu::attention, op);
}
void CpuBackend::gated_mlp(const GatedMlp& op) { timed("mlp", cpu::gated_mlp, op); }
void CpuBackend::route(const Route& op) { timed("moe.router", cpu::route, op); }
void CpuBackend::experts(const Experts& op) { timed("moe.grouped_gemm", cpu::experts, op); }
void CpuBackend::head(const Head& op) { timed("head", cpu::head, op); }
void CpuBackend::accept(const Accept& op) { timed("accept", cpu::accept, op); }
void CpuBackend::cut_patches(const CutPatches& op) { timed("vision.cut", cpu::cut_patches, op); }
void CpuBackend::patch_attention(const PatchAttention& op) { timed("vision.attention", cpu::patch_attention, op); }
void CpuBackend::pool_patches(const PoolPatches& op) { timed("vision.pool", cpu::pool_patches, op); }

}  // namespace fresco
