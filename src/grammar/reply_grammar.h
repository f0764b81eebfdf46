#pragma once

#include <memory>

#include "fresco/request.h"
#include "grammar/rules.h"

namespace fresco::grammar {

/// What a request demands of its reply, outside the thought.
struct ReplyGrammar {
  Rules rules;
  RuleId root = kNever;
  /// If so, `root` is the whole reply, with its stop token. If not, it is what must follow the marker that opens a
  /// call: all of a strict call, and another one up to its arguments.
  bool binds_reply = false;
  bool has_margin = false;  ///< Whether the reply may start with white space that is no part of it.
};

/// Null if it demands nothing. Throws an `Error` that names what is invalid, unsatisfiable or too large.
std::shared_ptr<const ReplyGrammar> compile_reply(const Request& request, const Lexicon& lexicon);

}  // namespace fresco::grammar
