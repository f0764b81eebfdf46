#include "base/text.h"
#include "fuzz.h"
#include "tokenizer/decoder.h"

void fresco::fuzz::try_input(std::string_view input) {
  const std::string plain = decode(tokenizer(), tokenizer().encode(input));
  const std::string marked = decode(tokenizer(), tokenizer().encode_with_markers(input));
  require(is_utf8(plain) && is_utf8(marked));
  if (is_utf8(input)) require(plain == replace_all(input, "\u2581", " ") && marked == plain);
}
