#include "check/trial.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "quant/small_floats.h"

namespace fresco::check {
namespace {

std::vector<Bf16> as_bf16(const Floats& values) {
  std::vector<Bf16> rounded(values.size());
  std::ranges::transform(values, rounded.begin(), to_bf16);
  return rounded;
}

}  // namespace

Floats Trial::random(std::size_t count, float deviation) {
  const float most = deviation * std::numbers::sqrt3_v<float>;
  std::uniform_real_distribution<float> uniform(-most, most);
  Floats values(count);
  for (float& value : values) value = to_float(to_bf16(uniform(generator_)));
  return values;
}

Matrix Trial::random_matrix(int rows, int columns, Encoding encoding) {
  const float deviation = 1 / std::sqrt(static_cast<float>(columns));
  const auto values = std::make_shared<const std::vector<Bf16>>(as_bf16(random(area(rows, columns), deviation)));
  return Matrix(rows, columns, NumberType::bf16, {values, reinterpret_cast<const char*>(values->data())})
      .recoded(encoding);
}

Bf16* Trial::put_bf16(const Floats& values) { return put(as_bf16(values)); }

WeightView Trial::put_weight(int rows, int columns, Encoding encoding, const WeightRole& role) {
  const Weight weight = backend_.upload(random_matrix(rows, columns, encoding), role);
  buffers_.push_back(weight.memory);
  return weight.view;
}

MlpView Trial::put_mlp(int hidden, int width, Encoding encoding, int experts, std::optional<int> resident) {
  using Use = WeightRole::Use;
  const Matrix gate_up = random_matrix(experts * 2 * width, hidden, encoding);
  const Matrix down = random_matrix(experts * hidden, width, encoding);
  const auto [first, second] = resident ? backend_.upload_offloaded(gate_up, down, experts, *resident)
                                        : std::pair{backend_.upload(gate_up, {Use::gate_up, experts}),
                                                    backend_.upload(down, {Use::down, experts})};
  buffers_.insert(buffers_.end(), {first.memory, second.memory});
  return {first.view, second.view};
}

GemmInput Trial::put_input(int rows, const WeightView& reader) {
  // The values are exact in both types.
  Floats values = random(area(rows, reader.columns));
  std::vector<std::uint8_t> codes(values.size());
  std::ranges::transform(values, codes.begin(), to_e4m3);
  if (reader.takes_fp8) return {reinterpret_cast<Bf16*>(put(codes)), put(Floats(rows, 1))};
  std::ranges::transform(codes, values.begin(), from_e4m3);
  return {put_bf16(values)};
}

BatchView Trial::put_batch(const std::vector<Segment>& segments, int vocabulary) {
  Batch batch;
  for (const Segment& segment : segments) {
    std::vector<int> pages(ceil_div(segment.position + segment.length, kPageTokens));
    std::iota(pages.rbegin(), pages.rend(), pages_);
    pages_ += static_cast<int>(pages.size());
    Tokens tokens(segment.length);
    for (Token& token : tokens) token = static_cast<Token>(generator_() % vocabulary);
    batch.add(segment, tokens, {PageList{0, pages}, PageList{0, pages}});
  }
  const Batch::Packed packed = batch.pack(backend_.traits().row_granule);
  return packed.view(put(packed.bytes));
}

CanvasSlots Trial::put_slots(int slots, int length) {
  return {room_for<std::byte>(slots * CanvasSlots{.length = length}.slot_bytes()), length};
}

Floats Trial::get_bf16(const Bf16* values, std::size_t count) {
  Floats widened(count);
  std::ranges::transform(get(values, count), widened.begin(), to_float);
  return widened;
}

}  // namespace fresco::check
