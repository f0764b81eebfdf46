#include "support/grammars.h"

#include "base/text.h"
#include "engine/admission.h"
#include "support/files.h"

namespace fresco::test {

const grammar::Lexicon& demo_lexicon() {
  static const Config config = config_in(kDemoModel);
  static const Admission admission(demo_tokenizer(), config, {});
  return admission.lexicon();
}

Request schema_request(const std::string& schema) {
  return {.constraint = Constraint{.text = schema, .name = "schema"}};
}

Language::Language(const Request& request)
    : grammar_(grammar::compile_reply(request, demo_lexicon())), automaton_(grammar_->rules, grammar_->reply) {}

bool Language::has(const std::string& reply) {
  using namespace grammar;
  const std::string symbols =
      replace_all(replace_all(replace_all(reply, "«", kOpenCall), "»", kCloseCall), "§", kQuote);
  return automaton_.accepts(automaton_.next(automaton_.next(Automaton::kStart, symbols), kEnd));
}

std::optional<std::string> Language::completion_of(const std::string& start) {
  using grammar::Automaton;
  Automaton::State state = automaton_.next(Automaton::kStart, start);
  if (state == Automaton::kDead) return {};
  std::string reply = start;
  while (!automaton_.accepts(state)) {
    const int distance = automaton_.distance(state);
    const std::string_view symbols = demo_lexicon().symbols(automaton_.way_out(state));
    state = automaton_.next(state, symbols);
    if (symbols != grammar::kEnd) reply += symbols;
    if (automaton_.distance(state) < distance) continue;
    ADD_FAILURE() << "the way out leads nowhere in " << reply;
    break;
  }
  return reply;
}

}  // namespace fresco::test
