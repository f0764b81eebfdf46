#pragma once

#include <optional>
#include <semaphore>

#include "base/memory_lease.h"
#include "chat/markers.h"
#include "checkpoint/config.h"
#include "engine/picture_cache.h"
#include "fresco/request.h"
#include "schedule/prompt.h"
#include "tokenizer/tokenizer.h"

namespace fresco {

/// The most memory that one request's pictures may take together, once they are resized.
inline constexpr std::size_t kMaxPictureBytes = 512U << 20U;

/// Turns a request's prompt into the model's input: token ids, with a placeholder for each soft token, and resized
/// pictures. It is thread-safe.
class PromptReader {
 public:
  /// `image_tokens` replaces the checkpoint's default budget.
  PromptReader(const Tokenizer& tokenizer, const Config& config, std::optional<int> image_tokens);

  /// `memory` grows by what the result holds.
  [[nodiscard]] Prompt read(const Request& request, int context_tokens, MemoryLease& memory) const;

 private:
  using Meter = std::shared_ptr<MemoryMeter>;

  void add_image(const Image& image, const Meter& meter, Prompt& prompt) const;
  [[nodiscard]] PromptPicture prepare(const Image& image, const Digest& salt, const Meter& meter) const;
  [[nodiscard]] PromptPicture decode_and_resize(const Image& image, const VisionConfig& vision, int budget,
                                                const Meter& meter) const;

  const Tokenizer& tokenizer_;
  Markers markers_;
  bool is_gemma4_;
  std::optional<VisionConfig> vision_;
  /// A small file can hold a gigabyte of pixels, so only a few are decoded at once.
  mutable std::counting_semaphore<> decoders_{2};
  mutable PictureCache cache_;
};

}  // namespace fresco
