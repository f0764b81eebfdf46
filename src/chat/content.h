#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fresco/request.h"

namespace fresco {

/// The content of one or more messages, as texts that alternate with images. Adjacent text parts are joined. A line
/// break is added where they have no white space between them, so that `12` and `30` never become `1230`.
struct Content {
  std::string thought;
  std::vector<std::string> texts{""};  ///< One more than there are images.
  std::vector<const Image*> images;

  [[nodiscard]] bool is_blank() const;
  [[nodiscard]] std::string joined_text() const;
  [[nodiscard]] std::string_view trailing_space() const;
};

/// The result points to the messages' images, so the messages must outlive it.
Content content_of(std::span<const Message* const> messages);
Content content_of(const Message& message);

}  // namespace fresco
