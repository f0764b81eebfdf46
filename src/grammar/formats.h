#pragma once

#include <map>
#include <string>

#include "grammar/dfa.h"

namespace fresco::grammar {

/// Strings that every validator of a `format` takes.
struct Format {
  std::string regex;  ///< For the whole string.
  int most_characters = kUnbounded;
};

/// By name.
const std::map<std::string, Format>& formats();

}  // namespace fresco::grammar
