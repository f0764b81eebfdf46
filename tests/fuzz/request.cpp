#include "chat/prompt.h"
#include "decode/starting_canvas.h"
#include "fuzz.h"
#include "protocol/protocol.h"

void fresco::fuzz::try_input(std::string_view input) {
  constexpr std::array kParsers{protocol::parse_chat, protocol::parse_completion, protocol::parse_response,
                                protocol::parse_message, protocol::parse_questions};
  const protocol::Defaults defaults{
      .tokenize = [](std::string_view text, bool /*markers*/) { return tokenizer().encode(text); }};
  const Request request = kParsers[input.size() % kParsers.size()](std::string(input), defaults).request;
  require(!render_prompt(tokenizer(), request, 8192).tokens.empty());
  require(StartingCanvas(request, tokenizer(), 256).rows().size() <= 256);
}
