#include "protocol/attachments.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "fresco/error.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

/// The image budgets for OpenAI's `detail`.
constexpr int kLowDetailTokens = 70;
constexpr int kHighDetailTokens = 560;

struct DataUrl {
  std::string_view media_type;
  std::string_view base64;
};

std::optional<DataUrl> parse_data_url(std::string_view url) {
  constexpr std::string_view kScheme = "data:";
  constexpr std::string_view kEncoding = ";base64,";
  const std::size_t encoding = url.find(kEncoding);
  if (lower_case(url.substr(0, kScheme.size())) != kScheme || encoding == std::string_view::npos) return {};
  return DataUrl{url.substr(kScheme.size(), url.find(';') - kScheme.size()), url.substr(encoding + kEncoding.size())};
}

std::optional<int> read_detail(const Field& field) {
  const std::string detail = field.present() ? field.text() : "auto";
  if (detail == "low") return kLowDetailTokens;
  if (detail == "high") return kHighDetailTokens;
  if (detail == "original") return kImageBudgets.back();
  if (detail != "auto") field.refuse(R"("low", "high", "original" and "auto")");
  return {};
}

std::string missing_line(std::string_view what) {
  return fmt::format("[There was {} here. It could not be read, so you cannot see it.]", what);
}

bool is_audio_or_video(std::string_view kind) {
  return kind.find("audio") != std::string_view::npos || kind.find("video") != std::string_view::npos;
}

json without_opaque_members(const json& value) {
  if (!value.is_structured()) return value;
  if (value.is_object() && value.value("type", json()) == "base64") return missing_line("a file");
  json kept(value.type());
  for (const auto& [key, member] : value.items()) {
    if (value.is_array()) {
      kept.push_back(without_opaque_members(member));
    } else if (!key.starts_with("encrypted_") && key != "cache_control") {
      kept[key] = without_opaque_members(member);
    }
  }
  return kept;
}

}  // namespace

std::string image_too_large(std::size_t max_bytes) {
  return fmt::format("is an image of over {} bytes; shrink it, or raise `max_image_bytes`", max_bytes);
}

std::string readable_json(const json& value) { return to_json_text(without_opaque_members(value)); }

Part Attachments::image(const Field& field) {
  if (field.is_text()) return read_image(field, [&] { return bytes_at(field); }, {});
  return read_image(field, [&] { return bytes_at(field["url"]); }, read_detail(field["detail"]));
}

Part Attachments::image(const Field& url, const Field& detail) {
  return read_image(url, [&] { return bytes_at(url.is_text() ? url : url["url"]); }, read_detail(detail));
}

Part Attachments::base64_image(const Field& data) {
  return read_image(data, [&] { return decode_image(data, data.text_view()); }, {});
}

Part Attachments::file(const Field& file) const {
  const Field data = file["file_data"];
  if (!data.present()) return unreadable(file, "a file that is stored elsewhere");
  const DataUrl url = parse_data_url(data.text_view()).value_or(DataUrl{"", data.text_view()});
  const Part content = base64_file(file, url.media_type, url.base64);
  const std::string name = file["filename"].text_or_empty();
  return name.empty() ? content : fmt::format("File {}:\n{}", name, std::get<std::string>(content));
}

Part Attachments::base64_file(const Field& part, std::string_view media_type, std::string_view base64) const {
  if (is_audio_or_video(media_type)) part.reject("is audio or video, which the model does not take; leave it out");
  const std::optional<std::string> bytes = decode_base64(base64);
  const bool is_pdf = media_type == "application/pdf" || (bytes && bytes->starts_with("%PDF"));
  if (is_pdf) return unreadable(part, "a PDF");
  const bool is_text = bytes && is_utf8(*bytes) && bytes->find('\0') == std::string::npos;
  return is_text ? *bytes : unreadable(part, "a file that is not UTF-8 text");
}

Part Attachments::other(const Field& part, std::string_view supported) const {
  const std::string type = part["type"].text();
  if (is_audio_or_video(type)) part["type"].refuse(fmt::format("{}: the model takes no audio or video", supported));
  if (!in_history_) part["type"].refuse(supported);
  return missing_line(fmt::format("a block of the type {:.64}", type));
}

Part Attachments::unreadable(const Field& part, std::string_view what) const {
  if (!in_history_) part.reject(fmt::format("is {}, which fresco cannot read; send its text, or pictures of it", what));
  return missing_line(what);
}

Part Attachments::read_image(const Field& field, const std::function<std::string()>& read_bytes,
                             std::optional<int> tokens) {
  if (++images_ > defaults_.max_images) {
    field.reject(fmt::format("is an image past the limit of {} in a request; send fewer, or raise `max_images`",
                             defaults_.max_images));
  }
  try {
    return Image{read_bytes(), field.path(), tokens, in_history_};
  } catch (const Error& error) {
    if (!in_history_ || error.kind() != ErrorKind::invalid) throw;
    return missing_line("an image");
  }
}

std::string Attachments::bytes_at(const Field& field) const {
  if (!field.present()) return {};
  const std::string_view url = field.text_view();
  const std::string start = lower_case(url.substr(0, std::string_view("https:").size()));
  if ((start.starts_with("http:") || start == "https:") && defaults_.fetch_image) {
    try {
      return defaults_.fetch_image(std::string(url));
    } catch (const FetchError& error) {
      field.reject(error.what());
    }
  }
  const std::optional<DataUrl> data = parse_data_url(url);
  if (!data) field.refuse("an image as a URL of the form data:TYPE;base64,DATA");
  return decode_image(field, data->base64);
}

std::string Attachments::decode_image(const Field& field, std::string_view base64) const {
  std::optional<std::string> bytes = decode_base64(base64);
  if (!bytes) field.reject("is not an image in valid base64; encode the file again");
  if (bytes->size() > defaults_.max_image_bytes) field.reject(image_too_large(defaults_.max_image_bytes));
  return std::move(*bytes);
}

}  // namespace fresco::protocol
