// The input of one forward pass: a flat list of rows, one for each token, divided into segments. A segment is a run of
// rows that belong to one sequence. The plain structs here are copied to the device.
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

/// The tokens in one KV page.
inline constexpr int kPageTokens = 64;

/// A batch that has only token segments, and at most this many, is not padded.
inline constexpr int kFewRows = 8;

/// Sliding and global layers have separate pools of KV pages, because only sliding layers can free old pages.
enum Pool : std::uint8_t { kSlidingPool, kGlobalPool, kPools };

template <class T>
using PerPool = std::array<T, kPools>;

enum class SegmentKind : std::uint8_t {
  prompt,  ///< Prefill. Its attention is causal, and it extends the KV cache.
  image,   ///< Prefill of an image's soft tokens. They also all attend to each other, even beyond the window.
  canvas,  ///< A denoising step. Its attention is bidirectional, and the next pass overwrites its keys and values.
  token,   ///< An autoregressive step. It is one causal row, for which the pass gives the next token's logits.
};

/// The sampler's settings for one denoising step of one canvas.
struct Denoising {
  std::uint64_t seed = 0;
  int draw = 0;              ///< How often the request has drawn noise so far. It is the generator's counter.
  int step = 0;              ///< Counts from 0 in each block. Step 0 ignores what the slot held before.
  float schedule = 1;        ///< The model's own temperature at this step. Under ORL, it is that of step 0.
  float least_schedule = 1;  ///< Under ORL, the lowest that `adapt_schedule` may choose.
  float temperature = 1;     ///< The user's temperature, which affects only the sampled token.
  float entropy_bound = 0;
  float threshold = 0;     ///< The confidence at which the confidence-threshold sampler accepts a row.
  int stable_steps = 0;    ///< A canvas settles only after its argmax has held for this many steps.
  float calm_entropy = 0;  ///< A canvas settles only when its mean entropy is below this.
  int ranked_tokens = 0;   ///< How many of each row's most likely tokens `head` lists.
  Sampler sampler = Sampler::entropy_bound;
  bool debug_noise = false;  ///< Noise follows a fixed formula, so that other engines can reproduce it.
  bool freezes = false;      ///< An accepted row keeps its argmax for the block. Not for the confidence sampler.
};

/// The `adapter` of a segment that runs the base model.
inline constexpr int kNoAdapter = -1;

struct Segment {
  SegmentKind kind = SegmentKind::prompt;
  int adapter = kNoAdapter;  ///< Which of the loaded LoRA adapters its rows take.
  int slot = 0;              ///< Which of the `CanvasSlots` a canvas uses.
  int position = 0;          ///< The position of its first row in the sequence.
  int length = 0;
  Denoising denoising;
  bool sliding_image = false;  ///< Gemma 4's mask: an image is bidirectional only on sliding layers, within the window.
  int first_row = 0;           ///< Its first row in the batch.
  int first_soft_token = 0;    ///< Where an image's soft tokens start among those of the batch.
  PerPool<int> page_offset{};  ///< Position `p` lies in `pages[page_offset + p / kPageTokens]`.
};

/// The `segment` of a row that only pads the batch.
inline constexpr int kPadding = -1;
/// A canvas row with this token reads the token that the last step left in the slot instead.
inline constexpr Token kFromLastStep = -1;

/// The `delta` of a padding row, and of one that runs the base model.
inline constexpr int kNoDelta = -1;

/// A LoRA adapter has two deltas: the decoder's for canvas rows, and the encoder's for all others.
constexpr int delta_index(int adapter, bool of_decoder) { return 2 * adapter + (of_decoder ? 1 : 0); }

struct Row {
  int segment = kPadding;
  Token token = 0;
  int delta = kNoDelta;
};

/// The counts that launches depend on, padding included. Batches of one shape share a recorded graph.
struct BatchShape {
  int rows = 0;
  int canvas_rows = 0;  ///< Canvas rows come first in the batch.
  int token_rows = 0;   ///< Token rows come next, in the order of their segments. Prefill rows come last.
  int segments = 0;
  int canvases = 0;
  bool has_cold_canvas = false;  ///< See `is_cold`.
  bool has_warm_canvas = false;
  bool has_adaptive_canvas = false;  ///< See `is_adaptive`.
  bool has_deltas = false;           ///< Some row has a LoRA delta.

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
    const int first_entry = (page * kv_heads + kv_head) * kPageTokens;
    return area(first_entry + position % kPageTokens, head_size);
  }
};

/// The pages of one pool that a segment may read or write. The first holds position `first_page * kPageTokens`.
struct PageList {
  int first_page = 0;
  std::span<const int> pages;
};

class Batch {
 public:
  /// Adds one row for each token. The batch sets the segment's `length`, `first_row`, `first_soft_token` and
  /// `page_offset`.
  void add(Segment segment, std::span<const Token> tokens, const PerPool<PageList>& pages);

  /// Adds a segment that continues the sequence of the last one, and uses the same list of pages.
  void extend(Segment segment, std::span<const Token> tokens);

  /// Call it once for each image segment, in the same order.
  void attach(const Picture& picture) { pictures_.push_back(&picture); }

  [[nodiscard]] const std::vector<Segment>& segments() const { return segments_; }
  [[nodiscard]] const std::vector<const Picture*>& pictures() const { return pictures_; }

  /// The batch as one block of memory, for a single copy to the device.
  struct Packed {
    BatchShape shape;
    std::vector<std::byte> bytes;

    /// A view of a copy of `bytes`, which may be on the device. It is the same for all batches of one shape.
    [[nodiscard]] BatchView view(const std::byte* copy) const;
  };

  /// Pads the canvas rows, and then the other rows, to a multiple of `granule`. `kFewRows` gives the exception.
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
