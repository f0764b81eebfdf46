#pragma once

#include <fmt/format.h>

#include <utility>

#include "fresco/error.h"

namespace fresco {

/// Throws an `Error`. The message names the cause and, after a semicolon, the remedy.
template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(kind, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace fresco
