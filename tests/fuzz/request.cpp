#include "chat/prompt.h"
#include "decode/starting_canvas.h"
#include "fuzz.h"
#include "protocol/protocol.h"

void fresco::fuzz::try_input(std::string_view input) {
  constexpr std::array kParsers{protocol::parse_chat,           protocol::parse_completion, protocol::parse_response,
                                protocol::parse_message,        protocol::parse_questions,  protocol::parse_ollama_chat,
                                protocol::parse_ollama_generate};
  const protocol::Defaults defaults{
      .tokenize = [](std::string_view text, bool /*markers*/) { return tokenizer().encode(text); }};
  const protocol::Call call = kParsers[input.size() % kParsers.size()](std::string(input), defaults);
  if (call.choices == 0) return;
  const Request& request = call.request;
  require(!render_prompt(tokenizer(), request, 8192).tokens.empty());
  require(StartingCanvas(request, tokenizer(), 256).rows().size() <= 256);
}
