#pragma once

#include <map>
#include <string>

#include "grammar/dfa.h"

namespace fresco::grammar {

/// The strings that fresco writes for a `format`. Every validator of that format accepts all of them.
struct Format {
  std::string regex;  ///< It must match the whole string.
  int most_characters = kUnbounded;
};

/// The known formats, by name.
const std::map<std::string, Format>& formats();

}  // namespace fresco::grammar
