#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "backend/operations.h"
#include "backend/vision_operations.h"
#include "quant/matrix.h"

namespace fresco {

/// Memory of a backend. It must not outlive it.
template <class T>
using Buffer = std::shared_ptr<T>;

struct Weight {
  Buffer<const void> memory;
  WeightView view;
};

/// What a matrix is for, which may decide its layout.
struct WeightRole {
  bool gated = false;      ///< An MLP's `gate_up`.
  int experts = 0;         ///< How many it holds, if `Experts` reads it: 1 for the shared one.
  bool offloaded = false;  ///< It stays in the host's RAM, from where the device reads what a pass touches.
};

struct DeviceTraits {
  std::string name;
  int row_granule;       ///< What a batch's row counts should be padded to.
  int prompt_chunk;      ///< How many prompt rows one pass should take.
  bool is_card = false;  ///< It has memory of its own, and can offload.
  bool has_fp8 = false;
  /// If it is one of a group, and so wants `all_reduce` called: how many of the ranks share this device. Else 0.
  int ranks_here = 0;
};

struct MemoryUse {
  std::size_t free_bytes;
  std::size_t peak_bytes;  ///< With all that the driver and libraries hold.
};

struct KernelTime {
  std::string name;
  double milliseconds;
};

struct PictureShape {
  int rows;

  auto operator<=>(const PictureShape&) const = default;
};

/// Which pass, and all the sizes that its launches depend on.
using PassShape = std::variant<BatchShape, PictureShape>;

/// A device that can run the model. One thread uses it at a time.
class Backend {
 public:
  /// Calls operations, and nothing else of the backend. It may be called any number of times, or not at all.
  using Wiring = std::function<void()>;

  virtual ~Backend() = default;

  [[nodiscard]] virtual DeviceTraits traits() const = 0;
  [[nodiscard]] virtual MemoryUse memory() const = 0;
  /// Whether an error has left it unusable until the process ends.
  [[nodiscard]] virtual bool lost() const { return false; }

  /// Zeroed.
  virtual Buffer<void> allocate_bytes(std::size_t bytes) = 0;
  /// Memory of the host that `read` fills quickly.
  virtual Buffer<void> allocate_host_bytes(std::size_t bytes) { return allocate_bytes(bytes); }
  /// A hint that matrices of this size in all are about to be uploaded.
  virtual void reserve(std::size_t /*bytes*/) {}
  /// The encoding must be `runnable`. A quantised matrix or an expert has rows in 128s and columns in 64s.
  virtual Weight upload(const Matrix& matrix, const WeightRole& role) = 0;
  /// Takes effect after the work that was given before; `from` may be reused at once.
  virtual void write(void* to, std::span<const std::byte> from) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  /// Waits for the work that was given before.
  virtual void read(const void* from, std::span<std::byte> to) = 0;

  /// Starts the operations of `wiring`. They may be recorded once and replayed, so all wirings given with one `shape`
  /// must make the same calls with the same arguments: whatever else varies lives in buffers.
  virtual void run(const PassShape& shape, const Wiring& wiring) = 0;
  /// Runs them, waits, and gives the time of each kernel in order.
  virtual std::vector<KernelTime> profile(const Wiring& wiring) = 0;
  /// In bytes per second.
  virtual double measure_read_bandwidth() = 0;
  /// From the host's RAM to a card, in bytes per second.
  virtual double measure_link_bandwidth() { return 0; }

  virtual void embed(const Embed& op) = 0;
  virtual void linear(const Linear& op) = 0;
  virtual void add_rms_norm(const AddRmsNorm& op) = 0;
  virtual void attention(const Attention& op) = 0;
  virtual void gated_mlp(const GatedMlp& op) = 0;
  virtual void route(const Route& op) = 0;
  virtual void experts(const Experts& op) = 0;
  /// These two do nothing on a backend that is the only rank. A rank that fails calls the second, after which the
  /// others throw where they would wait for it, and all are lost.
  virtual void all_reduce(const AllReduce& /*op*/) {}
  virtual void abandon_ranks() {}
  virtual void head(const Head& op) = 0;
  virtual void accept(const Accept& op) = 0;
  virtual void cut_patches(const CutPatches& op) = 0;
  virtual void patch_attention(const PatchAttention& op) = 0;
  virtual void pool_patches(const PoolPatches& op) = 0;

  void run_or_profile(const PassShape& shape, const Wiring& wiring, std::vector<KernelTime>* times) {
    if (times != nullptr) {
      *times = profile(wiring);
    } else {
      run(shape, wiring);
    }
  }

  template <class T>
  Buffer<T> allocate(std::size_t count) {
    return std::static_pointer_cast<T>(allocate_bytes(count * sizeof(T)));
  }

  template <class T>
  Buffer<T> allocate_on_host(std::size_t count) {
    return std::static_pointer_cast<T>(allocate_host_bytes(count * sizeof(T)));
  }

  template <class T>
  Buffer<T> copy_in(const std::vector<T>& values) {
    Buffer<T> buffer = allocate<T>(values.size());
    write(buffer.get(), std::as_bytes(std::span(values)));
    return buffer;
  }

  template <class T>
  std::vector<T> copy_out(const T* from, std::size_t count) {
    std::vector<T> values(count);
    read(from, std::as_writable_bytes(std::span(values)));
    return values;
  }
};

/// One for each rank.
using Backends = std::vector<std::unique_ptr<Backend>>;

}  // namespace fresco
