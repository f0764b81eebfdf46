// Wire formats of the generating routes: JSON to a `Request`, and its events to JSON. Nothing here knows a socket.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "fresco/events.h"
#include "fresco/request.h"
#include "protocol/failure.h"

namespace fresco::protocol {

/// Its message continues the name of the field that holds the URL.
class FetchError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The message for an image of more bytes than this.
std::string image_too_large(std::size_t max_bytes);

/// What the server's flags say, for whatever a request leaves out.
struct Defaults {
  std::string model;        ///< The name in replies.
  std::string fingerprint;  ///< Changes with whatever on the server can change a seed's reply.
  Sampling sampling;        ///< Its `max_tokens` also caps a request's.
  bool thinking = true;
  bool preserve_thinking = false;
  bool inline_thought = false;
  bool reasoning_alias = true;  ///< Whether `reasoning` repeats `reasoning_content`.
  int max_images = 256;         ///< In one request.
  std::size_t max_image_bytes = 64U << 20U;
  /// Gives the bytes at an http or https URL, or throws `FetchError`. Without it, such URLs are refused.
  std::function<std::string(const std::string& url)> fetch_image;
  /// As `Engine::tokenize`, for a route that lays out its own canvas.
  std::function<Tokens(std::string_view text, bool markers)> tokenize;

  /// Who is asking. Clients share the prefix cache only if this and their `cache_salt` are the same.
  std::string tenant;
  std::shared_ptr<MemoryMeter> memory;  ///< This request's.
};

/// Writes the answer to one request, either as a stream or whole. It owns the ids in it.
class Writer {
 public:
  virtual ~Writer() = default;

  /// The server-sent events, often none, for one event of a choice. A route that never streams has none.
  virtual std::string frames(int /*choice*/, const Event& /*event*/) { return {}; }
  /// What ends the stream if the request fails, and once every choice has finished.
  virtual std::string error_frame(const Failure& /*failure*/) { return {}; }
  [[nodiscard]] virtual std::string last_frames(std::span<const Reply> /*replies*/) const { return {}; }
  [[nodiscard]] virtual std::string body(std::span<const Reply> replies) const = 0;
};

struct Call {
  Request request;
  int choices = 1;
  bool stream = false;
  std::unique_ptr<Writer> writer;
};

/// Each throws an `Error` of the kind invalid that names the field.
Call parse_chat(std::string body, const Defaults& defaults);
Call parse_completion(std::string body, const Defaults& defaults);
Call parse_response(std::string body, const Defaults& defaults);
Call parse_message(std::string body, const Defaults& defaults);
Call parse_questions(std::string body, const Defaults& defaults);

/// Only the prompt of a request to /v1/messages.
Request parse_message_prompt(std::string body, const Defaults& defaults);

/// Applies a JSON object as a request's `chat_template_kwargs` would be. Errors call it `source`.
void apply_template_kwargs(const std::string& json, std::string_view source, Defaults& defaults);

}  // namespace fresco::protocol
