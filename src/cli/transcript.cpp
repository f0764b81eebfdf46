#include "cli/transcript.h"

#include <fmt/format.h>
#include <simdutf.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "fresco/error.h"
#include "image/decode.h"
#include "protocol/common_fields.h"
#include "protocol/conversation.h"

namespace fresco::cli {
namespace {

using Json = nlohmann::json;

std::string data_url(const Image& image) {
  std::string base64(simdutf::base64_length_from_binary(image.bytes.size()), '\0');
  simdutf::binary_to_base64(image.bytes.data(), image.bytes.size(), base64.data());
  return fmt::format("data:{};base64,{}", media_type_of(image.bytes), base64);
}

/// The role comes first, for people who read the file.
std::string message_json(std::string_view role, const Json& members) {
  return fmt::format(R"({{"role":"{}",{})", role, to_json_text(members).substr(1));
}

}  // namespace

Transcript Transcript::parse(std::string text, const std::string& name) {
  const Field root = Field::from_user(std::move(text), name);
  try {
    if (!root.is_list() && !root.json().contains("messages")) {
      throw Error(ErrorKind::invalid, "it holds no list of messages; give a file that /save or the chat page wrote");
    }
    if (!root.is_list()) protocol::refuse_if_set(root, {"system", "tools"}, "the chat reads only messages");
    const Field list = root.is_list() ? root : root["messages"];
    Transcript transcript;
    for (const Field& message : list.items()) {
      transcript.entries_.push_back({protocol::read_role(message["role"]), to_json_text_as_written(message.json())});
    }
    static_cast<void>(transcript.messages());  // so that a bad message is refused now
    return transcript;
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("cannot load {}: {}", name, error.what()));
  }
}

std::string Transcript::json() const {
  std::string text = "[";
  for (const Entry& entry : entries_) text.append(text.size() > 1 ? ",\n  " : "\n  ").append(entry.json);
  return text + "\n]\n";
}

std::vector<Message> Transcript::messages() const {
  if (entries_.empty()) return {};
  const protocol::Defaults no_limits{.max_images = std::numeric_limits<int>::max(),
                                     .max_image_bytes = std::numeric_limits<std::size_t>::max()};
  Request request;
  protocol::read_conversation(Field::from_user(R"({"messages":)" + json() + "}", "the conversation"), no_limits,
                              request);
  return std::get<std::vector<Message>>(std::move(request.prompt));
}

bool Transcript::has_system() const {
  return !entries_.empty() && (entries_.front().role == Role::system || entries_.front().role == Role::developer);
}

std::optional<std::string> Transcript::system() const {
  if (!has_system()) return {};
  const Field content = Field::from_user(entries_.front().json, "the system message")["content"];
  if (!content.is_list()) return content.text_or_empty();
  std::string text;
  for (const Field& part : content.items()) {
    if (!text.empty()) text += '\n';
    text += part.is_text() ? part.text() : part["text"].text_or_empty();
  }
  return text;
}

void Transcript::set_system(const std::optional<std::string>& text) {
  if (has_system()) entries_.erase(entries_.begin());
  if (text) entries_.insert(entries_.begin(), {Role::system, message_json("system", {{"content", *text}})});
}

void Transcript::add_question(std::string_view text, std::span<const Image> images) {
  Json parts = Json::array();
  for (const Image& image : images) parts.push_back({{"type", "image_url"}, {"image_url", {{"url", data_url(image)}}}});
  parts.push_back({{"type", "text"}, {"text", text}});
  entries_.push_back({Role::user, message_json("user", {{"content", images.empty() ? Json(text) : parts}})});
}

void Transcript::add_reply(const Reply& reply) {
  Json members{{"content", reply.text}};
  if (!reply.reasoning.empty()) members["reasoning_content"] = reply.reasoning;
  entries_.push_back({Role::assistant, message_json("assistant", members)});
}

bool Transcript::drop_last_reply() {
  while (!entries_.empty() && entries_.back().role == Role::assistant) entries_.pop_back();
  return entries_.size() > (has_system() ? 1U : 0U);
}

}  // namespace fresco::cli
