// libFuzzer targets, to be run from the project's root. Each defines `try_input`, which may throw only an `Error`.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "checkpoint/checkpoint.h"
#include "fresco/error.h"
#include "tokenizer/tokenizer.h"

namespace fresco::fuzz {

void try_input(std::string_view input);

inline void require(bool holds) {
  if (!holds) std::abort();
}

inline const Tokenizer& tokenizer() {
  static const Tokenizer demo(open_checkpoint("models/demo")->tokenizer(),
                              open_checkpoint("models/demo")->config().vocabulary);
  return demo;
}

}  // namespace fresco::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers,readability-identifier-naming): each program includes this once
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    fresco::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  } catch (const fresco::Error& error) {
    fresco::fuzz::require(*error.what() != '\0');
  }
  return 0;
}
