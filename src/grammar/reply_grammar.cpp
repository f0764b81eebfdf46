#include "grammar/reply_grammar.h"

#include <algorithm>

#include "base/text.h"
#include "chat/call_parser.h"
#include "grammar/regex.h"
#include "grammar/schema_compiler.h"

namespace fresco::grammar {
namespace {

constexpr const char* kAnyObject = "{}";
constexpr const char* kEmptyObject = R"({"additionalProperties":false})";

/// Returns the key that selects a tool in `ReplyGrammar::arguments`. The empty name stands for all non-strict tools.
std::string key_of(std::string_view tool) { return std::string(tool).append(kOpenCall); }

RuleId compile_answer(const Constraint& constraint, Rules& rules) {
  Effort& effort = rules.effort();
  if (constraint.kind == Constraint::Kind::json_schema) {
    Notation json(rules, Notation::Kind::json);
    const RuleId value = compile_schema(read_schema(constraint.text, constraint.name, kAnyType, effort), json);
    return rules.sequence({value, json.space()});
  }
  require_utf8(constraint.text, constraint.name);
  effort.move_to(constraint.name);
  Spelling spelling(rules);
  const RuleId text = rules.machine(compile_regex(constraint.text, Match::whole, effort), kUnbounded,
                                    [&](const CharSet& set) { return spelling.plain(set); });
  if (text == kNever) effort.reject("matches no text; correct it");
  return text;
}

/// Whether a forced call of a tool that is not strict is held to the tool's schema.
enum class LooseSchemas : std::uint8_t { hold, ignore };

class CallCompiler {
 public:
  CallCompiler(Rules& rules, const Request& request)
      : rules_(rules), request_(request), notation_(rules, Notation::Kind::call) {}

  RuleId forced_calls(LooseSchemas loose_schemas) {
    const std::string& wanted = request_.tool_choice.name;
    std::vector<RuleId> choices;
    for (const Tool& tool : request_.tools) {
      if (!tool.allowed || (!wanted.empty() && tool.name != wanted)) continue;
      const RuleId arguments = tool.strict ? strict_arguments(tool) : loose_arguments(tool, loose_schemas);
      choices.push_back(rules_.sequence({rules_.literal(name_of(tool)), arguments}));
    }
    const RuleId call = rules_.sequence(
        {rules_.literal(kOpenCall), rules_.literal("call:"), rules_.choice(std::move(choices)), notation_.space()});
    const bool several = request_.parallel_calls && wanted.empty();
    return rules_.repeat(call, {1, several ? kUnbounded : 1});
  }

  /// Compiles `ReplyGrammar::arguments`. If the answer has a format, no call may come back as text, so the arguments of
  /// non-strict tools have to be well formed too.
  RuleId keyed_arguments() {
    std::vector<RuleId> choices;
    for (const Tool& tool : request_.tools) {
      if (!tool.allowed || !tool.strict) continue;
      choices.push_back(rules_.sequence({rules_.literal(key_of(name_of(tool))), strict_arguments(tool)}));
    }
    if (request_.constraint) choices.push_back(rules_.sequence({rules_.literal(key_of("")), any_arguments()}));
    return rules_.choice(std::move(choices));
  }

 private:
  [[nodiscard]] std::string place_of(const Tool& tool) const {
    return fmt::format("tools[{}]", &tool - request_.tools.data());
  }

  const std::string& name_of(const Tool& tool) {
    require_utf8(tool.name, place_of(tool));
    rules_.effort().move_to(place_of(tool));
    return tool.name;
  }

  RuleId strict_arguments(const Tool& tool) {
    return arguments(tool.parameters.empty() ? kEmptyObject : tool.parameters, place_of(tool) + ".parameters");
  }

  /// Frameworks ask for structured output with a forced call that is not strict. They have not promised a schema that
  /// compiles, so one that does not falls back to any JSON object.
  RuleId loose_arguments(const Tool& tool, LooseSchemas loose_schemas) {
    if (loose_schemas == LooseSchemas::ignore || tool.parameters.empty()) return any_arguments();
    try {
      return strict_arguments(tool);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid) throw;
      return any_arguments();
    }
  }

  RuleId any_arguments() {
    if (any_arguments_ == kNever) any_arguments_ = arguments(kAnyObject, "tools");
    return any_arguments_;
  }

  RuleId arguments(const std::string& schema, const std::string& place) {
    const RuleId object = compile_schema(read_schema(schema, place, kObject, rules_.effort()), notation_);
    return rules_.sequence({object, rules_.literal(kCloseCall)});
  }

  Rules& rules_;
  const Request& request_;
  Notation notation_;
  RuleId any_arguments_ = kNever;
};

RuleId whole_reply(Rules& rules, RuleId body, bool has_margin) {
  const RuleId margin = has_margin ? Notation(rules, Notation::Kind::json).space() : kEmpty;
  return rules.sequence({margin, body, rules.literal(kEnd)});
}

void require_forced_tool(const Request& request) {
  const std::string& name = request.tool_choice.name;
  const auto is_wanted = [&](const Tool& tool) { return tool.allowed && (name.empty() || tool.name == name); };
  if (std::ranges::any_of(request.tools, is_wanted)) return;
  const std::string wanted = name.empty() ? "a tool" : name;
  throw Error(ErrorKind::invalid,
              fmt::format("tool_choice asks for a call of {:.100}, and tools has none; declare it", wanted),
              "tool_choice");
}

void compile_forced(const Request& request, LooseSchemas schemas, ReplyGrammar& grammar) {
  Rules& rules = grammar.rules;
  if (request.constraint) compile_answer(*request.constraint, rules);  // only to refuse an invalid format
  grammar.has_margin = true;
  grammar.reply = whole_reply(rules, CallCompiler(rules, request).forced_calls(schemas), true);
}

void compile_unforced(const Request& request, ReplyGrammar& grammar) {
  Rules& rules = grammar.rules;
  if (const std::optional<Constraint>& format = request.constraint) {
    grammar.has_margin = format->kind == Constraint::Kind::json_schema;
    grammar.reply = whole_reply(rules, compile_answer(*format, rules), grammar.has_margin);
  }
  grammar.tools = ToolNames(request.tools);
  for (const Tool& tool : request.tools) {
    if (tool.allowed && tool.strict) grammar.strict_tools.insert(tool.name);
  }
  if (!grammar.tools.allowed().empty()) grammar.arguments = CallCompiler(rules, request).keyed_arguments();
}

}  // namespace

std::optional<Automaton::State> ReplyGrammar::start_arguments(Automaton& automaton, std::string_view tool) const {
  const bool is_strict = strict_tools.contains(tool);
  if (!is_strict && !binds_reply()) return {};
  return automaton.next(Automaton::kStart, key_of(is_strict ? tool : ""));
}

bool ReplyGrammar::admits(std::string_view tool, std::string_view text) const {
  if (!strict_tools.contains(tool)) return true;
  Automaton automaton(rules, arguments);
  const std::string symbols = key_of(tool) + replace_all(text, {&kDelimiter, 1}, kQuote).append(kCloseCall);
  const Automaton::State end = automaton.next(Automaton::kStart, symbols);
  return end != Automaton::kDead && automaton.accepts(end);
}

std::shared_ptr<const ReplyGrammar> compile_reply(const Request& request, const Lexicon& lexicon,
                                                  const Effort::Observer& observer) {
  const auto compiled = [&](const auto& compile) {
    auto grammar = std::make_shared<ReplyGrammar>(Rules(lexicon));
    grammar->rules.effort().report_to(observer);
    compile(*grammar);
    grammar->rules.effort().report_to({});
    return grammar;
  };
  if (request.tool_choice.required || !request.tool_choice.name.empty()) {
    require_forced_tool(request);
    try {
      return compiled([&](ReplyGrammar& grammar) { compile_forced(request, LooseSchemas::hold, grammar); });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid) throw;
    }
    // The non-strict tools' schemas may have used up the request's `Effort`, so try again without them. Any other error
    // is thrown again.
    return compiled([&](ReplyGrammar& grammar) { compile_forced(request, LooseSchemas::ignore, grammar); });
  }
  const bool has_strict_tool = std::ranges::any_of(request.tools, [](const Tool& t) { return t.allowed && t.strict; });
  if (!request.constraint && !has_strict_tool) return nullptr;
  return compiled([&](ReplyGrammar& grammar) { compile_unforced(request, grammar); });
}

}  // namespace fresco::grammar
