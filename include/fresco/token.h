#pragma once

#include <cstdint>
#include <vector>

namespace fresco {

/// An id in the vocabulary.
using Token = std::int32_t;
using Tokens = std::vector<Token>;

}  // namespace fresco
