#include "support/backend_fixture.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <regex>

#include "backend/vulkan/gpu.h"
#include "base/host.h"
#include "quant/rounding.h"
#include "quant/small_floats.h"
#include "runtime/devices.h"

namespace fresco::test {
namespace {

std::vector<Bf16> as_bf16(const Floats& values) {
  std::vector<Bf16> rounded(values.size());
  std::ranges::transform(values, rounded.begin(), to_bf16);
  return rounded;
}

}  // namespace

Matrix matrix_of(const Floats& values, int columns) {
  const auto rounded = std::make_shared<const std::vector<Bf16>>(as_bf16(values));
  return {static_cast<int>(values.size()) / columns,
          columns,
          NumberType::bf16,
          {rounded, reinterpret_cast<const char*>(rounded->data())}};
}

Floats values_of(const Matrix& matrix) {
  Floats values(area(matrix.rows(), matrix.columns()));
  EncodedRow row;
  for (int index = 0; index < matrix.rows(); ++index) {
    matrix.read(index, row);
    row.decode(std::span(values).subspan(area(index, row.columns), row.columns));
  }
  return values;
}

void OnEachBackend::SetUp() {
  if (GetParam() == "cpu_baseline") hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
  try {
    backend_ = std::move(open_backends(here({.threads = 3})).front());
  } catch (const Error& error) {
    if (!std::regex_search(error.what(), std::regex("finds no (card|device)|has no CUDA|cannot run the kernels")))
      throw;
    if (device() == "vulkan" && environment_variable("FRESCO_TEST_LAVAPIPE")) throw;
    GTEST_SKIP() << error.what();
  }
}

bool OnEachBackend::is_emulated() {
  if (device() != "vulkan") return false;
  const vulkan::GpuList list = vulkan::list_gpus();
  const std::optional<int> best = list.best();
  return best && list.gpus[*best].kind == vulkan::Gpu::Kind::software;
}

EngineOptions OnEachBackend::here(EngineOptions options) {
  options.device = device();
  if (device() == "cpu") return options;
  const std::string kernels = GetParam().substr(device().size() + 1);
  if (device() == "vulkan") {
    options.vulkan_kernels = kernels;
    return options;
  }
  options.device += fmt::format(":{}", fmt::join(std::vector(options.tensor_parallel, 0), ","));
  options.cuda_kernels = kernels;
  return options;
}

void OnEachBackend::TearDown() { hwy::SetSupportedTargetsForTest(0); }

Floats OnEachBackend::random(std::size_t count, float deviation) {
  std::normal_distribution<float> normal(0, deviation);
  Floats values(count);
  for (float& value : values) value = to_float(to_bf16(normal(generator_)));
  return values;
}

Bf16* OnEachBackend::put_bf16(const Floats& values) { return put(as_bf16(values)); }

WeightView OnEachBackend::put_weight(const Matrix& matrix, const WeightRole& role) {
  const Weight weight = backend_->upload(matrix, role);
  buffers_.push_back(weight.memory);
  return weight.view;
}

MlpView OnEachBackend::put_mlp(const Matrix& gate_up, const Matrix& down, int experts, std::optional<int> resident) {
  if (!resident)
    return {put_weight(gate_up, {WeightRole::Use::gate_up, experts}),
            put_weight(down, {WeightRole::Use::down, experts})};
  const auto [first, second] = backend_->upload_offloaded(gate_up, down, experts, *resident);
  buffers_.insert(buffers_.end(), {first.memory, second.memory});
  return {first.view, second.view};
}

GemmInput OnEachBackend::put_input(const Floats& values, const WeightView& reader) {
  if (!reader.takes_fp8) return {put_bf16(values)};
  Floats scales;
  std::vector<std::uint8_t> codes;
  for (int row = 0; codes.size() < values.size(); ++row) {
    scales.push_back(peak_of(row_of(values, row, reader.columns)) * (1 / kLargestE4m3));
    for (const float value : row_of(values, row, reader.columns)) codes.push_back(to_e4m3(value * (1 / scales.back())));
  }
  return {reinterpret_cast<Bf16*>(put(codes)), put(scales)};
}

Routing OnEachBackend::room_for_routing(int rows, int experts, int top_k) {
  return {.top_k = top_k,
          .choices = room_for<Choice>(area(rows, top_k)),
          .loads = room_for<int>(experts),
          .listed_rows = room_for<int>(area(experts, rows)),
          .listed_choices = room_for<int>(area(experts, rows))};
}

testing::AssertionResult OnEachBackend::is_rounding_of(const GemmInput& rows, int row,
                                                       std::span<const float> expected) {
  const float scale = get(rows.fp8_scales + row, 1).front();
  const std::vector<std::uint8_t> codes = backend_->copy_out(rows.fp8_codes() + row * expected.size(), expected.size());
  // A larger scale would put much of the row among the subnormals.
  if (!(scale < peak_of(expected))) return testing::AssertionFailure() << "the scale is " << scale;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    if (const float actual = from_e4m3(codes[i]) * scale;
        !(std::abs(actual - expected[i]) <= 0.07 * std::abs(expected[i]) + scale / 512)) {
      return testing::AssertionFailure() << "element " << i << " is " << actual << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

Scene OnEachBackend::put_batch(const std::vector<SegmentSpec>& specs, int granule) {
  const auto pages_of = [](const SegmentSpec& spec) { return ceil_div(spec.position + spec.length, kPageTokens); };
  Scene scene;
  for (const SegmentSpec& spec : specs) scene.pages += pages_of(spec);
  PerPool<std::vector<int>> pages;
  for (std::vector<int>& pool : pages) {
    pool.resize(scene.pages);
    std::iota(pool.begin(), pool.end(), 0);
    std::ranges::shuffle(pool, generator_);
  }
  Batch batch;
  int taken = 0;
  for (const SegmentSpec& spec : specs) {
    const auto list = [&](Pool pool) { return PageList{0, std::span(pages[pool]).subspan(taken, pages_of(spec))}; };
    batch.add({.kind = spec.kind,
               .adapter = spec.adapter,
               .slot = spec.slot,
               .position = spec.position,
               .denoising = spec.denoising},
              spec.tokens.empty() ? Tokens(spec.length) : spec.tokens, {list(kSlidingPool), list(kGlobalPool)});
    taken += pages_of(spec);
  }
  scene.packed = batch.pack(granule);
  scene.device = scene.packed.view(put(scene.packed.bytes));
  return scene;
}

CanvasSlots OnEachBackend::put_slots(int slots, int length) {
  return {room_for<std::byte>(slots * CanvasSlots{.length = length}.slot_bytes()), length};
}

Floats OnEachBackend::get(const Bf16* values, std::size_t count) {
  Floats widened(count);
  std::ranges::transform(backend_->copy_out(values, count), widened.begin(), to_float);
  return widened;
}

std::vector<CanvasRow> OnEachBackend::get_rows(const CanvasSlots& slots, int slot, int length) {
  return backend_->copy_out(slots.rows(slot), length);
}

testing::AssertionResult is_close(std::span<const float> actual, std::span<const float> expected, double tolerance) {
  if (actual.size() != expected.size() || expected.empty()) return testing::AssertionFailure() << "wrong size";
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (!(std::abs(actual[i] - expected[i]) <= tolerance * largest)) {
      return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_bf16_of(std::span<const float> actual, std::span<const float> expected, double tolerance) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "wrong size";
  // Each element is moved towards the expected one by up to half a step of bf16.
  Floats unrounded(actual.size());
  std::ranges::transform(actual, expected, unrounded.begin(), [](float value, float wanted) {
    const float half_step = value == 0 ? 0 : std::ldexp(1.0F, std::ilogb(value) - 8);
    return std::isfinite(value) ? std::clamp(wanted, value - half_step, value + half_step) : value;
  });
  return is_close(unrounded, expected, tolerance);
}

std::span<const float> row_of(const Floats& matrix, int row, int width) {
  return std::span(matrix).subspan(area(row, width), width);
}

Floats normed(std::span<const float> values, std::span<const float> norm_weight) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  const double factor = 1 / std::sqrt(squares / static_cast<double>(values.size()) + kEpsilon);
  Floats out(values.size());
  for (std::size_t i = 0; i < out.size(); ++i) {
    out[i] = static_cast<float>(values[i] * factor * (norm_weight.empty() ? 1 : norm_weight[i]));
  }
  return out;
}

Floats rotated(std::span<const float> head, const Floats& frequencies, int position) {
  const std::size_t half = head.size() / 2;
  Floats out(head.size());
  for (std::size_t i = 0; i < half; ++i) {
    const double angle = static_cast<float>(position) * frequencies[i];
    out[i] = static_cast<float>(head[i] * std::cos(angle) - head[half + i] * std::sin(angle));
    out[half + i] = static_cast<float>(head[half + i] * std::cos(angle) + head[i] * std::sin(angle));
  }
  return out;
}

Floats gemv(std::span<const float> weight, std::span<const float> in) {
  Floats out(weight.size() / in.size());
  for (std::size_t row = 0; row < out.size(); ++row) {
    double sum = 0;
    for (std::size_t i = 0; i < in.size(); ++i) sum += double{weight[row * in.size() + i]} * in[i];
    out[row] = static_cast<float>(sum);
  }
  return out;
}

}  // namespace fresco::test
