// The seam between the model and a device. Code above it holds device addresses and adds offsets to them, but never
// dereferences one: data crosses the seam only through `upload`, `write` and `read`.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "backend/memory_costs.h"
#include "backend/operations.h"
#include "backend/vision_operations.h"
#include "quant/matrix.h"

namespace fresco {

/// Memory that a backend allocated. It must not outlive the backend.
template <class T>
using Buffer = std::shared_ptr<T>;

struct Weight {
  Buffer<const void> memory;
  WeightView view;
};

/// What a matrix is for, which may decide its layout.
struct WeightRole {
  enum class Use : std::uint8_t {
    plain,  ///< It is bf16 of any shape, and stays row-major.
    projection,
    gate_up,
    down,
  };

  Use use = Use::plain;
  int experts = 1;         ///< How many matrices it holds, one after the other.
  bool offloaded = false;  ///< It waits in host RAM until a GEMM needs it. It must be plain.
};

struct DeviceTraits {
  std::string name;
  int row_granule;       ///< A batch's row counts are padded to a multiple of this.
  int prompt_chunk;      ///< How many rows one prefill pass should take.
  bool is_card = false;  ///< It is a GPU.
  bool has_fp8 = false;  ///< It has FP8 tensor cores.
  /// How many tensor-parallel ranks share this device. It is 0 for a backend that needs no `all_reduce`.
  int ranks_here = 0;
  bool drives_display = false;
  /// It is a GPU whose memory is the host's RAM, as on DGX Spark, Strix Halo and Apple's chips.
  bool shares_host_memory = false;

  /// Whether moving weights to host RAM makes room on the device.
  [[nodiscard]] bool can_offload() const { return is_card && !shares_host_memory; }
};

struct MemoryUse {
  std::size_t free_bytes;  ///< What the device would still grant. If that is host RAM, the plan also asks the host.
  std::size_t peak_bytes;  ///< This includes what the driver and libraries hold.
};

struct KernelTime {
  std::string name;
  double milliseconds;
};

struct PictureShape {
  int rows;  ///< Patches, with padding.

  auto operator<=>(const PictureShape&) const = default;
};

/// Says whether a pass runs the text model or the vision tower, and has all the sizes that its launches depend on.
using PassShape = std::variant<BatchShape, PictureShape>;

/// A device that can run the model. One thread uses it at a time.
class Backend {
 public:
  /// A function that calls operations and nothing else of the backend. A backend may call it any number of times, or
  /// not at all.
  using Wiring = std::function<void()>;

  virtual ~Backend() = default;

  [[nodiscard]] virtual DeviceTraits traits() const = 0;
  [[nodiscard]] virtual MemoryUse memory() const = 0;
  [[nodiscard]] virtual MemoryCosts memory_costs() const = 0;
  /// Whether an error has left the device unusable until the process ends.
  [[nodiscard]] virtual bool lost() const { return false; }

  /// Device memory, filled with zeros.
  virtual Buffer<void> allocate_bytes(std::size_t bytes) = 0;
  /// Host memory that `read` fills quickly. Unlike device memory, the caller may dereference it.
  virtual Buffer<void> allocate_host_bytes(std::size_t bytes) = 0;
  /// A hint that matrices of this total size are about to be uploaded.
  virtual void reserve(std::size_t /*bytes*/) {}
  /// Takes the scratch now, so that no pass can fail for the lack of it.
  virtual void reserve_scratch(std::size_t /*bytes*/) {}
  /// The encoding must be `runnable`. Unless the matrix is plain, each of its experts must have a multiple of 128 rows
  /// and a multiple of 64 columns.
  virtual Weight upload(const Matrix& matrix, const WeightRole& role) = 0;
  /// Takes the two matrices of a layer's routed experts, of which the device has room for `resident`. All stay in host
  /// RAM, and a pass fetches those that it lacks. Where an expert lies never changes a result.
  virtual std::pair<Weight, Weight> upload_offloaded(const Matrix& gate_up, const Matrix& down, int experts,
                                                     int /*resident*/) {
    return {upload(gate_up, {WeightRole::Use::gate_up, experts}), upload(down, {WeightRole::Use::down, experts})};
  }
  /// How much of the offloaded experts all passes have fetched.
  [[nodiscard]] virtual std::size_t fetched_bytes() const { return 0; }
  /// The copy takes effect after all earlier work. The caller may reuse `from` at once.
  virtual void write(void* to, std::span<const std::byte> from) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  /// Waits for all earlier work, and then copies to the host.
  virtual void read(const void* from, std::span<std::byte> to) = 0;

  /// Starts the operations of `wiring`. They may be recorded once and replayed, so all wirings given with one `shape`
  /// must make the same calls with the same arguments. Anything else that varies between passes must be in a buffer.
  virtual void run(const PassShape& shape, const Wiring& wiring) = 0;
  /// Runs the operations, waits for them, and returns the time of each kernel in launch order.
  virtual std::vector<KernelTime> profile(const Wiring& wiring) = 0;
  /// How fast the device reads its own memory, in bytes per second.
  virtual double measure_read_bandwidth() = 0;
  /// How fast host RAM is copied to a card, in bytes per second.
  virtual double measure_link_bandwidth() { return 0; }

  /// Fills counters with zeros.
  virtual void clear(std::span<int> counters) = 0;
  virtual void embed(const Embed& op) = 0;
  virtual void linear(const Linear& op) = 0;
  virtual void add_rms_norm(const AddRmsNorm& op) = 0;
  virtual void attention(const Attention& op) = 0;
  virtual void gated_mlp(const GatedMlp& op) = 0;
  virtual void route(const Route& op) = 0;
  virtual void experts(const Experts& op) = 0;
  /// Called only if `DeviceTraits::ranks_here` is above 0.
  virtual void all_reduce(const AllReduce& /*op*/) {}
  /// A rank that has failed calls this. The other ranks then throw instead of waiting for it, and all are `lost`.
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

/// One backend for each tensor-parallel rank.
using Backends = std::vector<std::unique_ptr<Backend>>;

}  // namespace fresco
