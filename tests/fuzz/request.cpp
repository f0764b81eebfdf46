#include "chat/prompt.h"
#include "fuzz.h"
#include "protocol/protocol.h"

void fresco::fuzz::try_input(std::string_view input) {
  const auto parse = input.size() % 4 == 0 ? protocol::parse_completion : protocol::parse_chat;
  require(!render_prompt(tokenizer(), parse(std::string(input), {}).request, 8192).tokens.empty());
}
