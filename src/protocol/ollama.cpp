// POST /api/chat and /api/generate, which are Ollama's.
#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "protocol/attachments.h"
#include "protocol/canvas_fields.h"
#include "protocol/common_fields.h"
#include "protocol/conversation.h"
#include "protocol/ollama_models.h"
#include "protocol/ollama_writer.h"

namespace fresco::protocol {
namespace {

/// Ollama's options for autoregressive samplers that fresco lacks, each with the value that turns it off.
constexpr auto kAbsentSamplers =
    std::to_array<std::pair<std::string_view, int>>({{"typical_p", 1}, {"tfs_z", 1}, {"mirostat", 0}});

/// Apps send their whole form of options with every request. Like `top_k`, these have no part in diffusion.
void refuse_absent_samplers(const Field& options, const Sampling& sampling) {
  for (const auto& [name, off] : kAbsentSamplers) {
    const Field option = options[name];
    if (option.present() && option.json() != off) option.refuse(fmt::format("only {} in autoregressive mode", off));
  }
  const bool penalises =
      sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 || sampling.frequency_penalty != 0;
  if (const Field window = options["repeat_last_n"]; penalises && window.present() && window.json() != -1) {
    window.refuse("only -1: its penalties look at the whole context");
  }
}

Sampling read_options(const Field& options, const Defaults& defaults) {
  if (options.present() && !options.json().is_object()) options.refuse("an object");
  // -2 asks to fill the context, which is what no limit does here.
  const Field budget =
      options["num_predict"].json() == -2 ? Field::from_user("-1", "no limit") : options["num_predict"];
  Sampling sampling = read_sampling(options, defaults, budget, options["stop"]);
  if (sampling.mode.value_or(defaults.model_mode) == Mode::autoregressive) refuse_absent_samplers(options, sampling);
  return sampling;
}

std::optional<Constraint> read_format(const Field& format) {
  if (!format.present() || (format.is_text() && format.text_view().empty())) return {};
  if (format.json() == "json") return any_object_constraint(format);
  if (!format.json().is_object()) format.refuse(R"("json" and a JSON schema)");
  return Constraint{.text = to_json_text_as_written(format.json()), .name = format.path()};
}

/// Reads what the two routes share.
Call read_call(const Field& body, const Defaults& defaults, OllamaRoute route) {
  refuse_chat_extensions(body);
  refuse_if_set(body, {"_debug_render_only"}, "use /apply-template");
  const Field think = body["think"];
  Request request{.constraint = read_format(body["format"]),
                  .start = read_start(body),
                  .thinking = think.is_text() ? wants_thought(think, true) : think.boolean(defaults.thinking),
                  .preserve_thinking = defaults.preserve_thinking,
                  .sampling = read_options(body["options"], defaults)};
  request.sampling.logprobs = read_logprobs(body);
  read_tenant(body, defaults, request);
  const std::string model = body["model"].present() ? body["model"].text() : ollama_name(defaults.model);
  return {.request = std::move(request),
          .stream = body["stream"].boolean(true),
          .writer = make_ollama_writer(route, model)};
}

/// A request with nothing to answer asks Ollama to load the model, or with a `keep_alive` of 0 to unload it.
Call answer_load(const Field& body, Call call) {
  const Field keep_alive = body["keep_alive"];
  const bool is_zero_duration = keep_alive.is_text() && keep_alive.text_view().starts_with('0') &&
                                keep_alive.text_view().find_first_of("123456789") == std::string_view::npos;
  if (keep_alive.json() == 0 || is_zero_duration) {
    keep_alive.reject("asks to unload the model, which fresco keeps as long as it runs; stop the server");
  }
  call.choices = 0;
  return call;
}

/// As in Ollama, a message's images come before its text.
Message read_content(Role role, const Field& text, const Field& images, Attachments& attachments) {
  std::vector<Part> parts;
  for (const Field& image : images.items_or_none()) parts.push_back(attachments.base64_image(image));
  if (parts.empty()) return {.role = role, .content = text.text_or_empty()};
  parts.emplace_back(text.text_or_empty());
  return {.role = role, .content = std::move(parts)};
}

Message read_message(const Field& wire, Attachments& attachments) {
  Message message = read_content(read_role(wire["role"]), wire["content"], wire["images"], attachments);
  if (message.role == Role::assistant) {
    message.reasoning = wire["thinking"].text_or_empty();
    for (const Field& call : wire["tool_calls"].items_or_none()) message.calls.push_back(read_tool_call(call));
  } else {
    refuse_if_set(wire, {"tool_calls", "thinking"}, "only an assistant's message has it");
  }
  if (message.role == Role::tool) {
    message.call_id = wire["tool_call_id"].text_or_empty();
    message.tool_name = wire["tool_name"].text_or_empty();
  }
  return message;
}

void read_messages(const Field& list, const Defaults& defaults, Request& request) {
  const std::vector<Field> items = list.items();
  const bool ends_with_reply = items.back()["role"].json() == "assistant";
  const std::size_t newest = newest_user_message(list, ends_with_reply ? 1 : 0);
  Attachments attachments(defaults);
  auto& messages = request.prompt.emplace<std::vector<Message>>();
  for (std::size_t index = 0; index < items.size(); ++index) {
    attachments.set_in_history(index != newest);
    messages.push_back(read_message(items[index], attachments));
  }
  if (!ends_with_reply) return;

  // Some apps send along the empty message into which they will write the reply.
  const Message& last = messages.back();
  const auto* text = std::get_if<std::string>(&last.content);
  const bool is_placeholder = text != nullptr && trim(*text).empty() && last.reasoning.empty() && last.calls.empty();
  request.continue_reply = !is_placeholder;
  if (is_placeholder) messages.pop_back();
}

void read_raw_prompt(const Field& body, Attachments& attachments, Request& request) {
  refuse_if_set(body, {"system"}, "with raw, write it into the prompt");
  request.prompt = body["prompt"].text_or_empty();
  for (const Field& image : body["images"].items_or_none()) {
    request.images.push_back(std::get<Image>(attachments.base64_image(image)));
  }
  request.inline_thought = true;
}

}  // namespace

Call parse_ollama_chat(std::string body, const Defaults& defaults) {
  const Field fields = parse_body(std::move(body));
  refuse_if_set(fields, {"system", "images"}, "put it into messages");
  refuse_if_set(fields, {"template"}, "write the prompt out for /api/generate, with raw");
  Call call = read_call(fields, defaults, OllamaRoute::chat);
  if (fields["messages"].items_or_none().empty()) {
    refuse_if_set(fields, {"prompt"}, "use messages, or /api/generate");
    return answer_load(fields, std::move(call));
  }
  read_messages(fields["messages"], defaults, call.request);
  read_tools(fields, call.request);
  return call;
}

Call parse_ollama_generate(std::string body, const Defaults& defaults) {
  const Field fields = parse_body(std::move(body));
  refuse_if_set(fields, {"context", "messages", "tools"}, "hold a conversation through /api/chat");
  refuse_if_set(fields, {"template"}, "write the prompt out, and set raw");
  refuse_if_set(fields, {"suffix"}, "use fill in /v1/chat/completions");
  Call call = read_call(fields, defaults, OllamaRoute::generate);
  if (fields["prompt"].text_or_empty().empty() && fields["images"].json().empty()) {
    return answer_load(fields, std::move(call));
  }
  Attachments attachments(defaults);
  if (fields["raw"].boolean(false)) {
    read_raw_prompt(fields, attachments, call.request);
    return call;
  }
  auto& messages = call.request.prompt.emplace<std::vector<Message>>();
  if (std::string system = fields["system"].text_or_empty(); !system.empty()) {
    messages.push_back({.role = Role::system, .content = std::move(system)});
  }
  messages.push_back(read_content(Role::user, fields["prompt"], fields["images"], attachments));
  return call;
}

}  // namespace fresco::protocol
