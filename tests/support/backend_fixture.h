#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "fresco/engine.h"

namespace fresco::test {

using Floats = std::vector<float>;

/// The values are rounded to bf16.
Matrix matrix_of(const Floats& values, int columns);

/// The decoded values of a whole matrix.
Floats values_of(const Matrix& matrix);

struct SegmentSpec {
  SegmentKind kind = SegmentKind::canvas;
  int length = 0;
  int position = 0;
  int slot = 0;
  Denoising denoising;
  Tokens tokens;  ///< Zeros if left empty.
  int adapter = kNoAdapter;
};

/// A batch on both sides of the seam, with its pages shuffled.
struct Scene {
  Batch::Packed packed;
  BatchView device;
  int pages = 0;

  [[nodiscard]] BatchView host() const { return packed.view(packed.bytes.data()); }
  [[nodiscard]] std::span<const Segment> segments() const {
    return {host().segments, static_cast<std::size_t>(packed.shape.segments)};
  }
};

/// Runs a test on the CPU's best instruction set, on its baseline, with each architecture's CUDA kernels, and with both
/// sets of Vulkan's. Those are skipped without a device that runs them.
class OnEachBackend : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;

  [[nodiscard]] static std::string device() { return GetParam().substr(0, GetParam().find('_')); }

  /// Whether the device is Vulkan's software one. That does about 2 GFLOP/s, so the largest cases are smaller there.
  [[nodiscard]] static bool is_emulated();
  [[nodiscard]] static bool runs_on_cpu() { return device() == "cpu" || is_emulated(); }

  /// Returns the options with this test's device and kernels filled in. Ranks share one card.
  [[nodiscard]] static EngineOptions here(EngineOptions options = {});

  /// Normally distributed, and exact in bf16.
  Floats random(std::size_t count, float deviation = 1);

  /// Copies the values to device memory that lasts as long as the test.
  template <class T>
  T* put(const std::vector<T>& values) {
    const Buffer<T> buffer = backend_->copy_in(values);
    buffers_.push_back(buffer);
    return buffer.get();
  }
  template <class T>
  T* room_for(std::size_t count) {
    return put(std::vector<T>(count));
  }
  Bf16* put_bf16(const Floats& values);
  WeightView put_weight(const Matrix& matrix, const WeightRole& role = {});
  WeightView put_weight(const Floats& values, int columns) { return put_weight(matrix_of(values, columns)); }
  /// With `resident`, the experts are offloaded.
  MlpView put_mlp(const Matrix& gate_up, const Matrix& down, int experts, std::optional<int> resident = {});
  /// Rows of activations in the type that `reader` takes.
  GemmInput put_input(const Floats& values, const WeightView& reader);
  GemmInput room_for_fp8(int rows, int width) { return {room_for<Bf16>(area(rows, width)), room_for<float>(rows)}; }
  Routing room_for_routing(int rows, int experts, int top_k);
  /// Each value lies within half a step of e4m3 from the expected one.
  testing::AssertionResult is_rounding_of(const GemmInput& rows, int row, std::span<const float> expected);
  Scene put_batch(const std::vector<SegmentSpec>& specs, int granule = 64);
  CanvasSlots put_slots(int slots, int length);

  Floats get(const float* values, std::size_t count) { return backend_->copy_out(values, count); }
  Floats get(const Bf16* values, std::size_t count);
  std::vector<CanvasRow> get_rows(const CanvasSlots& slots, int slot, int length);

  template <class Operation>
  void run(void (Backend::*operation)(const Operation&), const Operation& op) {
    run([&] { (*backend_.*operation)(op); });
  }
  void run(const Backend::Wiring& wiring) { backend_->run(BatchShape{.rows = ++runs_}, wiring); }

  std::unique_ptr<Backend> backend_;
  std::mt19937 generator_{1};  // NOLINT(bugprone-random-generator-seed): tests repeat exactly

 private:
  std::vector<Buffer<const void>> buffers_;
  int runs_ = 0;
};

/// For tests that run a whole model many times. On Vulkan's software device, parity alone does that.
class ModelOnEachBackend : public OnEachBackend {
 protected:
  void SetUp() override {
    if (is_emulated()) GTEST_SKIP() << "a software device would take minutes";
    OnEachBackend::SetUp();
  }
};

#define FRESCO_ON_EACH_BACKEND(Suite)                                                                                 \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                                                   \
                           testing::Values("cpu", "cpu_baseline", "cuda_sm80", "cuda_sm86", "cuda_sm89", "cuda_sm90", \
                                           "vulkan_matrix", "vulkan_plain"),                                          \
                           [](const auto& test) { return test.param; })

/// No element is further from its expected value than `tolerance` times the largest of those.
testing::AssertionResult is_close(std::span<const float> actual, std::span<const float> expected, double tolerance);

/// The same, if each element may then also have been rounded to bf16.
testing::AssertionResult is_bf16_of(std::span<const float> actual, std::span<const float> expected, double tolerance);

/// A little more than rounding to bf16 can cause.
inline constexpr double kBf16Tolerance = 0.005;

std::span<const float> row_of(const Floats& matrix, int row, int width);

// Plain loops in double precision, which the kernels are checked against.

/// RMSNorm.
Floats normed(std::span<const float> values, std::span<const float> norm_weight = {});
/// RoPE, which pairs channel `i` with `i + size / 2`.
Floats rotated(std::span<const float> head, const Floats& frequencies, int position);
/// A matrix times a vector, with one output for each row of `weight`.
Floats gemv(std::span<const float> weight, std::span<const float> in);

inline constexpr float kEpsilon = 1e-6F;

}  // namespace fresco::test
