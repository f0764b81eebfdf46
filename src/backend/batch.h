// What one forward pass works on: flat rows, cut into segments. The plain structs here are copied to the device.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/numbers.h"
#include "fresco/sampling.h"
#include "fresco/token.h"

namespace fresco {

struct Picture;

inline constexpr int kPageTokens = 64;

/// A batch of at most this many tokens, and nothing else, is never padded. Cards have kernels for so few rows.
inline constexpr int kFewRows = 8;

/// Sliding and global layers keep their keys and values in separate pools of pages, as only the former can give old
/// pages back.
enum Pool : std::uint8_t { kSlidingPool, kGlobalPool, kPools };

template <class T>
using PerPool = std::array<T, kPools>;

enum class SegmentKind : std::uint8_t {
  prompt,  ///< Causal; extends the cache.
  image,   ///< A picture's soft tokens: as a prompt, but they also all see each other, whatever the window.
  canvas,  ///< Bidirectional; its keys and values lie past the cache's end, and the next pass overwrites
           ///< them.
  token,   ///< One row, as a prompt; the pass gives the logits of the token after it.
};

/// How one step treats a canvas.
struct Denoising {
  std::uint64_t seed = 0;
  int draw = 0;           ///< Counts the request's draws of noise.
  int step = 0;           ///< From 0 in each block. Step 0 ignores what the slot held.
  float schedule = 1;     ///< The model's own temperature at this step.
  float temperature = 1;  ///< The user's, which only shapes the draw.
  float entropy_bound = 0;
  float threshold = 0;
  int stable_steps = 0;    ///< Settled: the argmax has held for this many steps...
  float calm_entropy = 0;  ///< ...and the mean entropy is below this.
  int ranked_tokens = 0;   ///< How many of each row's most likely tokens `head` lists.
  Sampler sampler = Sampler::entropy_bound;
  bool debug_noise = false;
};

struct Segment {
  SegmentKind kind = SegmentKind::prompt;
  int slot = 0;      ///< Which canvas state a canvas uses.
  int position = 0;  ///< Of its first row.
  int length = 0;
  Denoising denoising;
  bool sliding_image = false;  ///< As in Gemma 4: its rows see each other only on sliding layers, within the window.
  int first_row = 0;
  int first_soft_token = 0;    ///< Of an image, among those of the batch.
  PerPool<int> page_offset{};  ///< Position `p` lies in `pages[page_offset + p / kPageTokens]`.
};

inline constexpr int kPadding = -1;
/// In place of a canvas row's token: the one that the last step left in the slot.
inline constexpr Token kFromLastStep = -1;

struct Row {
  int segment = kPadding;
  Token token = 0;
};

/// The counts that launches depend on, padding included. Batches of one shape share a CUDA graph.
struct BatchShape {
  int rows = 0;
  int canvas_rows = 0;  ///< These come first.
  int token_rows = 0;   ///< These come next, in the order of their segments.
  int segments = 0;
  /// A canvas is so cold that softmax weights in bf16 would not serve in place of the logits.
  bool keeps_logits = false;

  auto operator<=>(const BatchShape&) const = default;
};

/// A batch in a backend's memory.
struct BatchView {
  BatchShape shape;
  const Segment* segments = nullptr;
  const Row* rows = nullptr;
  const int* pages = nullptr;

  /// Where a KV head's entry for `position` starts, in a layer's `[page][kv head][token][channel]` cache.
  [[nodiscard]] FRESCO_HOST_DEVICE std::size_t cache_offset(const Segment& segment, Pool pool, int position,
                                                            int kv_head, int kv_heads, int head_size) const {
    const int page = pages[segment.page_offset[pool] + position / kPageTokens];
    return area((page * kv_heads + kv_head) * kPageTokens + position % kPageTokens, head_size);
  }
};

/// The pages of one pool that a segment may touch, starting with the one for `first_page * kPageTokens`.
struct PageList {
  int first_page = 0;
  std::span<const int> pages;
};

class Batch {
 public:
  /// Adds one row for each token. Sets the segment's members from `length` on, but for `denoising`.
  void add(Segment segment, std::span<const Token> tokens, const PerPool<PageList>& pages);

  /// Adds the segment that follows the last one in its sequence, and lies in the same pages.
  void extend(Segment segment, std::span<const Token> tokens);

  /// Each image segment needs its picture, in order.
  void attach(const Picture& picture) { pictures_.push_back(&picture); }

  [[nodiscard]] const std::vector<Segment>& segments() const { return segments_; }
  [[nodiscard]] const std::vector<const Picture*>& pictures() const { return pictures_; }

  /// The batch as one block of memory, for a single copy to the device.
  struct Packed {
    BatchShape shape;
    std::vector<std::byte> bytes;

    /// The view of a copy of `bytes`. It is the same for all batches of one shape.
    [[nodiscard]] BatchView view(const std::byte* copy) const;
  };

  /// Canvas rows come first; they and the others are each padded to a multiple of `granule`, but see `kFewRows`.
  [[nodiscard]] Packed pack(int granule) const;

  static std::size_t packed_bytes(const BatchShape& shape, int pages);

 private:
  void append(Segment segment, std::span<const Token> tokens);

  std::vector<Segment> segments_;
  std::vector<Tokens> tokens_;
  std::vector<int> pages_;
  std::vector<const Picture*> pictures_;
  int soft_tokens_ = 0;
};

}  // namespace fresco
