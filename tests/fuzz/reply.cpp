#include <nlohmann/json.hpp>

#include "base/text.h"
#include "chat/reply_parser.h"
#include "fuzz.h"

// Bytes that are not UTF-8 become byte tokens, as a model may write them.
void fresco::fuzz::try_input(std::string_view input) {
  const auto bit = [&](unsigned index) { return (input.size() >> index & 1U) != 0; };
  ReplyParser parser(tokenizer(), {bit(0), bit(1), ToolNames({{.name = "f"}}), true, bit(2), {"STOP", "éé"}});
  for (const Token token : tokenizer().encode_with_markers(input)) {
    parser.push(token, TokenOdds{{token, tokenizer().piece(token).bytes}});
  }
  parser.finish(bit(3) ? FinishReason::stop : FinishReason::length);
  Reply reply;
  for (const Event& event : parser.take_events()) reply.add(event);
  require(is_utf8(reply.text) && is_utf8(reply.reasoning));
  for (const ToolCall& call : reply.calls)
    require(is_utf8(call.name) && nlohmann::json::parse(call.arguments).is_object());
}
