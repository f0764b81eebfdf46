#include "grammar/reply_grammar.h"

#include <algorithm>

#include "base/text.h"
#include "grammar/regex.h"
#include "grammar/schema_compiler.h"

namespace fresco::grammar {
namespace {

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

class CallCompiler {
 public:
  /// Unless a call is `whole`, the arguments of a tool that is not strict are left to the model.
  CallCompiler(Rules& rules, bool whole) : rules_(rules), notation_(rules, Notation::Kind::call), whole_(whole) {}

  /// What follows the opening marker.
  RuleId one_call(const Request& request) {
    std::vector<RuleId> calls;
    for (std::size_t index = 0; index < request.tools.size(); ++index) {
      const Tool& tool = request.tools[index];
      if (!request.tool_choice.name.empty() && tool.name != request.tool_choice.name) continue;
      const std::string place = fmt::format("tools[{}]", index);
      require_utf8(tool.name, place);
      rules_.effort().move_to(place);
      calls.push_back(rules_.sequence({rules_.literal(tool.name), after_name(tool, place + ".parameters")}));
    }
    return rules_.sequence({rules_.literal("call:"), rules_.choice(std::move(calls))});
  }

  RuleId all_calls(const Request& request) {
    const bool several = request.parallel_calls && request.tool_choice.name.empty();
    const RuleId call = rules_.sequence({rules_.literal(kOpenCall), one_call(request), notation_.space()});
    return rules_.repeat(call, {1, several ? kUnbounded : 1});
  }

 private:
  RuleId after_name(const Tool& tool, const std::string& place) {
    if (tool.strict)
      return arguments(tool.parameters.empty() ? R"({"additionalProperties":false})" : tool.parameters, place);
    if (free_ != kNever) return free_;
    // The token that opens the arguments may hold more than that.
    return free_ = whole_ ? arguments("{}", place)
                          : rules_.sequence({rules_.choice({rules_.literal("{"), rules_.literal("(")}),
                                             rules_.repeat(rules_.range(0, kLastByte), {})});
  }

  RuleId arguments(const std::string& schema, const std::string& place) {
    return rules_.sequence(
        {compile_schema(read_schema(schema, place, kObject, rules_.effort()), notation_), rules_.literal(kCloseCall)});
  }

  Rules& rules_;
  Notation notation_;
  bool whole_;
  RuleId free_ = kNever;
};

}  // namespace

std::shared_ptr<const ReplyGrammar> compile_reply(const Request& request, const Lexicon& lexicon) {
  const std::string& name = request.tool_choice.name;
  const bool must_call = request.tool_choice.required || !name.empty();
  if (must_call &&
      std::ranges::none_of(request.tools, [&](const Tool& tool) { return name.empty() || tool.name == name; })) {
    throw Error(ErrorKind::invalid,
                fmt::format("tool_choice asks for a call of {:.100}, and tools has none; declare it",
                            name.empty() ? "a tool" : name),
                "tool_choice");
  }
  if (!request.constraint && request.tools.empty()) return nullptr;

  auto grammar = std::make_shared<ReplyGrammar>(Rules(lexicon), kNever, must_call || request.constraint.has_value());
  Rules& rules = grammar->rules;
  if (!grammar->binds_reply) {
    grammar->root = CallCompiler(rules, false).one_call(request);
    return grammar;
  }
  const RuleId answer = request.constraint ? compile_answer(*request.constraint, rules) : kNever;
  const RuleId calls = request.tools.empty() ? kNever : CallCompiler(rules, true).all_calls(request);
  grammar->has_margin = must_call || !request.constraint || request.constraint->kind == Constraint::Kind::json_schema;
  const RuleId margin = grammar->has_margin ? Notation(rules, Notation::Kind::json).space() : kEmpty;
  grammar->root = rules.sequence({margin, rules.choice({must_call ? kNever : answer, calls}), rules.literal(kEnd)});
  return grammar;
}

}  // namespace fresco::grammar
