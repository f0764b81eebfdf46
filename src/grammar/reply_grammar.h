#pragma once

#include <memory>
#include <optional>
#include <set>

#include "chat/tool_names.h"
#include "fresco/request.h"
#include "grammar/automaton.h"
#include "grammar/rules.h"

namespace fresco::grammar {

/// What a request demands of its reply, outside the thought.
///
/// A call that the request forces is a part of `reply`, name and all. A call that the model makes of its own accord is
/// not: its name stays as the model wrote it, and only then are its arguments held, by `arguments`.
struct ReplyGrammar {
  Rules rules;
  /// The whole reply with its stop token: an answer in the request's format, or forced calls. `kNever` if it is free.
  RuleId reply = kNever;
  bool has_margin = false;  ///< Whether the reply may start with white space that is no part of it.

  /// The tools that the model may call of its own accord.
  ToolNames tools;
  std::set<std::string, std::less<>> strict_tools;
  /// A key that tells the tool, and then its arguments with the marker that closes the call. See `start_arguments`.
  RuleId arguments = kNever;

  [[nodiscard]] bool binds_reply() const { return reply != kNever; }

  /// Where an automaton of `arguments` starts to read a call of this tool. Nothing if its arguments are free.
  [[nodiscard]] std::optional<Automaton::State> start_arguments(Automaton& automaton, std::string_view tool) const;

  /// Whether a call of this tool may have these arguments, as `parse_arguments` takes them.
  [[nodiscard]] bool admits(std::string_view tool, std::string_view text) const;
};

/// Null if it demands nothing. Throws an `Error` that names what is invalid, unsatisfiable or too large.
std::shared_ptr<const ReplyGrammar> compile_reply(const Request& request, const Lexicon& lexicon,
                                                  const Effort::Observer& observer = {});

}  // namespace fresco::grammar
