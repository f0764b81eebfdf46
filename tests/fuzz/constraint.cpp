#include "engine/admission.h"
#include "fuzz.h"

// Whatever compiles has a way out that is no longer than it says.
void fresco::fuzz::try_input(std::string_view input) {
  static const Config config = open_checkpoint("models/demo")->config();
  static const Admission admission(tokenizer(), config, {});
  const auto kind = input.starts_with('{') ? Constraint::Kind::json_schema : Constraint::Kind::regex;
  const grammar::Demands demands{
      compile_reply({.constraint = Constraint{kind, std::string(input)}}, admission.lexicon())};
  if (demands.least_tokens() > 1000) return;
  grammar::Automaton automaton(demands.grammar->rules, demands.grammar->reply);
  auto state = grammar::Automaton::kStart;
  for (int tokens = 0; !automaton.accepts(state); ++tokens) {
    require(tokens < demands.least_tokens());
    state = automaton.next(state, admission.lexicon().symbols(automaton.way_out(state)));
  }
}
