#pragma once

#include <memory>
#include <vector>

#include "backend/batch.h"
#include "base/digest.h"

namespace fresco {

struct PromptPicture {
  int position = 0;  ///< The position of the picture's first soft token.
  int tokens = 0;
  std::shared_ptr<const Picture> picture;
  Digest digest{};       ///< A hash of the picture's size and pixels.
  bool sliding = false;  ///< See `Segment::sliding_image`.

  /// A picture's soft tokens attend to each other, so no pass may start or end among them.
  [[nodiscard]] bool is_cut_at(int end) const { return position < end && end < position + tokens; }
};

struct Prompt {
  Tokens tokens;
  std::vector<PromptPicture> pictures;  ///< In order.
  Digest salt{};                        ///< Only prompts with the same salt and the same adapter share pages.
  int adapter = kNoAdapter;
};

}  // namespace fresco
