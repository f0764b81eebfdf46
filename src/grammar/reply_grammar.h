#pragma once

#include <memory>
#include <optional>
#include <set>

#include "chat/tool_names.h"
#include "fresco/request.h"
#include "grammar/automaton.h"
#include "grammar/rules.h"

namespace fresco::grammar {

/// The grammar of a request's reply, outside the thought.
///
/// A call that the request forces is part of `reply`, including its name. A call that the model chooses to make is not:
/// its name stays as the model wrote it, and only its arguments are constrained, by `arguments`.
struct ReplyGrammar {
  Rules rules;
  /// The rule for the whole reply with its stop token: an answer in the request's format, or forced calls. It is
  /// `kNever` if the reply is unconstrained.
  RuleId reply = kNever;
  bool has_margin = false;  ///< Whether the reply may start with white space that is no part of it.

  /// The tools that the model may call of its own accord.
  ToolNames tools;
  std::set<std::string, std::less<>> strict_tools;
  /// The rule for an unforced call: a key that selects the tool, its arguments, and the marker that closes the call.
  /// See `start_arguments`.
  RuleId arguments = kNever;

  [[nodiscard]] bool binds_reply() const { return reply != kNever; }

  /// Returns the state in which an automaton of `arguments` starts to read this tool's arguments, or nothing if they
  /// are unconstrained.
  [[nodiscard]] std::optional<Automaton::State> start_arguments(Automaton& automaton, std::string_view tool) const;

  /// Whether a call of this tool may have these arguments, as `parse_arguments` takes them.
  [[nodiscard]] bool admits(std::string_view tool, std::string_view text) const;
};

/// Compiles a request's constraints, or returns null if it has none. Throws an `Error` that names what is invalid,
/// unsatisfiable or too large.
std::shared_ptr<const ReplyGrammar> compile_reply(const Request& request, const Lexicon& lexicon,
                                                  const Effort::Observer& observer = {});

}  // namespace fresco::grammar
