// The wire formats of the generating routes: JSON to a `Request`, and its events to JSON. Nothing here uses a socket.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "fresco/engine.h"
#include "protocol/failure.h"

namespace fresco::protocol {

/// A failed image download. The message has no subject, because the name of the URL's field is put in front of it.
class FetchError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Returns the error message for an image of more than `max_bytes`.
std::string image_too_large(std::size_t max_bytes);

/// The server's settings, which apply wherever a request leaves something out.
struct Defaults {
  std::string model;                  ///< The name in replies.
  std::vector<std::string> adapters;  ///< The names by which a request's `model` picks a LoRA adapter.
  std::string fingerprint;            ///< Changes with any server setting that can change the reply for a given seed.
  Sampling sampling;                  ///< Its `max_tokens` also caps a request's.
  Mode model_mode = Mode::diffusion;  ///< The mode of a request whose sampling names none.
  bool thinking = true;
  bool preserve_thinking = false;
  bool inline_thought = false;
  bool reasoning_alias = true;  ///< Whether `reasoning` repeats `reasoning_content`.
  int max_images = 256;         ///< The most images in one request.
  std::size_t max_image_bytes = 64U << 20U;
  /// Gives the bytes at an http or https URL, or throws `FetchError`. Without it, such URLs are refused.
  std::function<std::string(const std::string& url)> fetch_image;
  /// Works like `Engine::tokenize`, for routes that need token ids while they parse a request.
  std::function<Tokens(std::string_view text, bool markers)> tokenize;

  /// Who is asking. Clients share the prefix cache only if this and their `cache_salt` are the same.
  std::string tenant;
  std::shared_ptr<MemoryMeter> memory;  ///< The meter of the current request.
};

/// Writes the response to one request, either as a stream or as one body. It makes the ids in the response.
class Writer {
 public:
  virtual ~Writer() = default;

  /// These give a stream's content type, and a frame that says nothing, which keeps a silent stream alive.
  [[nodiscard]] virtual const char* stream_type() const { return "text/event-stream"; }
  [[nodiscard]] virtual std::string ping() const { return ": ping\n\n"; }

  /// Returns the frames, often none, for one event of a choice. A route that never streams keeps these defaults.
  virtual std::string frames(int /*choice*/, const Event& /*event*/) { return {}; }
  /// These end the stream: `error_frame` if the request fails, and `last_frames` once every choice has finished.
  virtual std::string error_frame(const Failure& /*failure*/) { return {}; }
  [[nodiscard]] virtual std::string last_frames(std::span<const Reply> /*replies*/) const { return {}; }
  [[nodiscard]] virtual std::string body(std::span<const Reply> replies) const = 0;
};

struct Call {
  Request request;
  int choices =
      1;  ///< For each prompt. With 0 the model does not run, and the response is the writer's body for no replies.
  bool stream = false;
  std::unique_ptr<Writer> writer;
  std::vector<decltype(Request::prompt)> prompts;  ///< If there are any, `request` is made with each as its prompt.
};

/// Gives a stream for each choice of each prompt. It takes the call's `prompts`, and throws as `Engine::submit` does.
std::vector<Stream> submit(Engine& engine, Call& call);

/// Sums the usage of a call's replies. A prompt counts once, however many `choices` it has.
Usage total_usage(std::span<const Reply> replies, int choices);

/// Each of these parses one route's body. Bad input throws an `Error` of the kind invalid that names the field.
Call parse_chat(std::string body, const Defaults& defaults);
Call parse_completion(std::string body, const Defaults& defaults);
Call parse_response(std::string body, const Defaults& defaults);
Call parse_message(std::string body, const Defaults& defaults);
Call parse_questions(std::string body, const Defaults& defaults);
Call parse_ollama_chat(std::string body, const Defaults& defaults);
Call parse_ollama_generate(std::string body, const Defaults& defaults);

/// Parses only what shapes the prompt of a request to /v1/messages, for counting its tokens.
Request parse_message_prompt(std::string body, const Defaults& defaults);

/// Applies a JSON object as a request's `chat_template_kwargs` would be. Errors call it `source`.
void apply_template_kwargs(const std::string& json, std::string_view source, Defaults& defaults);

}  // namespace fresco::protocol
