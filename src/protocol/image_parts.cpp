#include "protocol/image_parts.h"

#include <fmt/format.h>

#include "base/text.h"

namespace fresco::protocol {
namespace {

std::optional<int> read_detail(const Field& field) {
  const std::string detail = field.present() ? field.text() : "auto";
  if (detail == "low") return 70;
  if (detail == "high") return 560;
  if (detail == "original") return kImageBudgets.back();
  if (detail != "auto") field.refuse(R"("low", "high", "original" and "auto")");
  return {};
}

}  // namespace

std::string image_too_large(std::size_t max_bytes) {
  return fmt::format("is an image of over {} bytes; shrink it, or raise --max-image-payload-size", max_bytes);
}

Image ImageParts::read(const Field& field) {
  count(field);
  if (field.is_text()) return {bytes_at(field), field.path()};
  const std::optional<int> tokens = read_detail(field["detail"]);
  return {bytes_at(field["url"]), field.path(), tokens};
}

Image ImageParts::read(const Field& url, const Field& detail) {
  const std::optional<int> tokens = read_detail(detail);
  Image image = read(url);
  image.tokens = tokens;
  return image;
}

Image ImageParts::read_base64(const Field& data) {
  count(data);
  return {decode(data, data.text()), data.path()};
}

void ImageParts::count(const Field& field) {
  if (++count_ > defaults_.max_images) {
    field.reject(fmt::format("is an image past the limit of {} in a request; send fewer, or raise --max-images",
                             defaults_.max_images));
  }
}

std::string ImageParts::bytes_at(const Field& field) const {
  const std::string url = field.text_or_empty();
  if (url.empty()) return {};
  const std::string scheme = lower_case(std::string_view(url).substr(0, std::min<std::size_t>(url.find(':'), 8)));
  if ((scheme == "http" || scheme == "https") && defaults_.fetch_image) {
    try {
      return defaults_.fetch_image(url);
    } catch (const FetchError& error) {
      field.reject(error.what());
    }
  }
  constexpr std::string_view kEncoding = ";base64,";
  const std::size_t encoding = url.find(kEncoding);
  if (scheme != "data" || encoding == std::string::npos)
    field.refuse("an image as a URL of the form data:TYPE;base64,DATA");
  return decode(field, std::string_view(url).substr(encoding + kEncoding.size()));
}

std::string ImageParts::decode(const Field& field, std::string_view base64) const {
  std::optional<std::string> bytes = decode_base64(base64);
  if (!bytes) field.reject("is not an image in valid base64; encode the file again");
  if (bytes->size() > defaults_.max_image_bytes) field.reject(image_too_large(defaults_.max_image_bytes));
  return std::move(*bytes);
}

}  // namespace fresco::protocol
