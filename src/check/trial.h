#pragma once

#include <random>
#include <vector>

#include "backend/backend.h"

namespace fresco::check {

using Floats = std::vector<float>;

/// One run of one check on one backend. Every trial draws the same random inputs.
class Trial {
 public:
  /// `id` must differ from that of the backend's other trials.
  Trial(Backend& backend, int id) : backend_(backend), id_(id) {}

  /// Uniform with this deviation, and exact in bf16.
  Floats random(std::size_t count, float deviation = 1);
  Matrix random_matrix(int rows, int columns, Encoding encoding);

  template <class T>
  T* put(const std::vector<T>& values) {
    const Buffer<T> buffer = backend_.copy_in(values);
    buffers_.push_back(buffer);
    return buffer.get();
  }
  template <class T>
  T* room_for(std::size_t count) {
    return put(std::vector<T>(count));
  }
  Bf16* put_bf16(const Floats& values);
  /// It turns inputs of about 1 into outputs of about 1.
  WeightView put_weight(int rows, int columns, Encoding encoding = kBf16, const WeightRole& role = {});
  /// With `resident`, the experts are offloaded.
  MlpView put_mlp(int hidden, int width, Encoding encoding, int experts = 1, std::optional<int> resident = {});
  /// Random rows, in the type that `reader` takes.
  GemmInput put_input(int rows, const WeightView& reader);
  /// Each segment's `length` says how many rows it gets, and each has pages of its own.
  BatchView put_batch(const std::vector<Segment>& segments, int vocabulary = 1);
  CanvasSlots put_slots(int slots, int length);

  template <class T>
  std::vector<T> get(const T* values, std::size_t count) {
    return backend_.copy_out(values, count);
  }
  Floats get_bf16(const Bf16* values, std::size_t count);

  template <class Operation>
  void run(void (Backend::*operation)(const Operation&), const Operation& op) {
    // A backend replays what it recorded for a shape, so each run has its own.
    backend_.run(BatchShape{.rows = id_, .segments = ++runs_}, [&] { (backend_.*operation)(op); });
  }

  /// How many pages the batch has.
  [[nodiscard]] int pages() const { return pages_; }

 private:
  Backend& backend_;
  int id_;
  int runs_ = 0;
  int pages_ = 0;
  std::mt19937 generator_{1};  // NOLINT(bugprone-random-generator-seed): both backends must get the same inputs
  std::vector<Buffer<const void>> buffers_;
};

}  // namespace fresco::check
