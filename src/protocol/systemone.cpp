// POST /v1/systemone. The canvas is a form with a line for each question, in which only the answers are noise.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "protocol/attachments.h"
#include "protocol/common_fields.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxQuestions = 128;
constexpr std::size_t kMaxIdBytes = 64;
constexpr std::size_t kMaxOptions = 26;
constexpr std::size_t kMaxLevels = 10;
constexpr int kMaxSteps = 8;
constexpr int kMaxSamples = 32;

struct Option {
  std::string label;  ///< What the model writes.
  std::string name;   ///< What the answer calls it.
  std::string meaning;
};

struct Question {
  std::string id;
  std::string type;
  std::string instructions;
  std::vector<Option> options;
};

/// Returns a string as it is, and any other value as JSON.
std::string as_prose(const Field& field) {
  return field.is_text() || !field.present() ? field.text_or_empty() : to_json_text_as_written(field.json());
}

std::vector<Option> read_options(const Field& question) {
  const std::string type = question["type"].text();
  const Field criteria = question["criteria"];
  if (type == "noul") return {{"yes", "yes", as_prose(criteria["true"])}, {"no", "no", as_prose(criteria["false"])}};
  if (type != "choice" && type != "score") question["type"].refuse("noul, choice and score");
  const std::size_t most = type == "choice" ? kMaxOptions : kMaxLevels;
  if (criteria.json().size() < 2 || criteria.json().size() > most)
    criteria.refuse(fmt::format("{} of 2 to {} entries", type == "choice" ? "an object" : "a list", most));
  std::vector<Option> options;
  if (type == "choice") {
    for (const auto& [name, meaning] : criteria.members_as_written()) {
      options.push_back({std::string(1, static_cast<char>('A' + options.size())), name,
                         meaning.present() ? name + ": " + as_prose(meaning) : name});
    }
  } else {
    for (const Field& level : criteria.items())
      options.push_back({std::to_string(options.size()), std::to_string(options.size()), as_prose(level)});
  }
  return options;
}

std::vector<Question> read_questions(const Field& field) {
  if (!field.json().is_object() || field.json().empty() || field.json().size() > kMaxQuestions)
    field.refuse(fmt::format("an object of 1 to {} questions", kMaxQuestions));
  std::vector<Question> questions;
  for (const auto& [id, wire] : field.members_as_written()) {
    if (id.empty() || id.size() > kMaxIdBytes || id.find_first_of("\r\n") != std::string::npos)
      field.reject(fmt::format("has an id that is not one line of 1 to {} bytes; rename it", kMaxIdBytes));
    questions.push_back({id, wire["type"].text(), as_prose(wire["instructions"]), read_options(wire)});
    if (trim(questions.back().instructions).empty()) wire["instructions"].refuse("the question, in words");
  }
  return questions;
}

std::string describe(const std::vector<Question>& questions) {
  std::string text =
      "Answer each question about the user's message. Write one line for each: its id, a colon, and one of its labels.";
  for (const Question& question : questions) {
    text += fmt::format("\n\n{}: {}", question.id, question.instructions);
    for (const Option& option : question.options)
      text += fmt::format("\n- {}{}{}", option.label, option.meaning.empty() ? "" : ": ", option.meaning);
  }
  return text;
}

class Form {
 public:
  Form(const Defaults& defaults, const std::vector<Question>& questions) : defaults_(defaults) {
    hold("<|channel>thought\n<channel|>", true);
    for (const Question& question : questions) {
      hold(fmt::format("{}{}:", &question == questions.data() ? "" : "\n", question.id));
      // A label's first token normally includes the leading space. If two labels then share a first token, the space
      // gets a pinned row of its own.
      Tokens labels = first_tokens(question, " ");
      if (std::set(labels.begin(), labels.end()).size() < labels.size()) {
        hold(" ");
        labels = first_tokens(question, "");
      }
      rows_.push_back({.labels = std::move(labels)});
    }
    hold("<turn|>", true);
  }

  [[nodiscard]] const std::vector<SeedRow>& rows() const { return rows_; }

 private:
  void hold(std::string_view text, bool markers = false) {
    for (const Token token : defaults_.tokenize(text, markers)) rows_.push_back({.token = token, .pinned = true});
  }

  [[nodiscard]] Tokens first_tokens(const Question& question, const std::string& lead) const {
    Tokens tokens;
    for (const Option& option : question.options)
      tokens.push_back(defaults_.tokenize(lead + option.label, false).front());
    return tokens;
  }

  const Defaults& defaults_;
  std::vector<SeedRow> rows_;
};

/// The softmax over one question's labels, averaged over the draws of noise.
std::vector<double> probabilities_of(std::span<const Reply> replies, std::size_t question) {
  std::vector<double> mean;
  for (const Reply& reply : replies) {
    const std::vector<float>& logits = reply.labels.rows.at(question);
    const double top = std::ranges::max(logits);
    double mass = 0;
    for (const float logit : logits) mass += std::exp(logit - top);
    mean.resize(logits.size());
    for (std::size_t i = 0; i < logits.size(); ++i)
      mean[i] += std::exp(logits[i] - top) / mass / static_cast<double>(replies.size());
  }
  return mean;
}

json answer_json(const Question& question, const std::vector<double>& probabilities) {
  json answer{{"type", question.type}};
  const auto best = std::ranges::max_element(probabilities);
  answer["confidence"] = *best;
  if (question.type == "noul") {
    answer["noul"] = probabilities.front();
    return answer;
  }
  double score = 0;
  for (std::size_t i = 0; i < probabilities.size(); ++i) {
    const Option& option = question.options[i];
    answer["probabilities"][option.name] = probabilities[i];
    if (question.type == "score") answer["legend"][option.name] = option.meaning;
    score += static_cast<double>(i) * probabilities[i];
  }
  answer[question.type] =
      question.type == "score" ? json(score) : json(question.options[best - probabilities.begin()].name);
  return answer;
}

/// Writes the response, which is never streamed.
class AnswerWriter final : public Writer {
 public:
  AnswerWriter(std::string model, std::vector<Question> questions)
      : model_(std::move(model)), questions_(std::move(questions)) {}

  [[nodiscard]] std::string body(std::span<const Reply> replies) const override {
    const Usage& usage = replies.front().finished.usage;
    if (usage.blocks == 0) {
      throw Failure(400, "context_length_exceeded", "the state and the questions fill the context; shorten them",
                    "state");
    }
    json answers;
    for (std::size_t i = 0; i < questions_.size(); ++i)
      answers[questions_[i].id] = answer_json(questions_[i], probabilities_of(replies, i));
    return to_json_text(
        {{"model", model_},
         {"answers", std::move(answers)},
         {"usage", {{"input_tokens", usage.prompt_tokens}, {"output_tokens", questions_.size() * replies.size()}}}});
  }

 private:
  std::string model_;
  std::vector<Question> questions_;
};

}  // namespace

Call parse_questions(std::string body, const Defaults& defaults) {
  const Field fields = parse_body(std::move(body));
  refuse_if_set(fields, {"stream"}, "the answers come all at once");
  refuse_if_set(fields, {"think"}, "use /v1/chat/completions for a thought");
  if (!fields["state"].present()) fields["state"].refuse("text or JSON");
  std::vector<Question> questions = read_questions(fields["questions"]);

  std::vector<Part> state;
  Attachments attachments(defaults);
  for (const Field& image : fields["images"].items_or_none()) state.push_back(attachments.image(image));
  state.emplace_back(as_prose(fields["state"]));

  const Form form(defaults, questions);
  const int rows = static_cast<int>(form.rows().size());
  Request request{.prompt = std::vector<Message>{{Role::system, describe(questions)}, {Role::user, std::move(state)}},
                  .start = form.rows(),
                  .thinking = false,
                  .sampling = {.mode = Mode::diffusion,
                               .max_tokens = rows,
                               .seed = read_seed(fields["seed"], defaults.sampling.seed),
                               .max_denoising_steps = fields["steps"].integer(1, kMaxSteps, 1),
                               .min_canvas_length = rows}};
  read_tenant(fields, defaults, request);
  auto writer = std::make_unique<AnswerWriter>(replying_as(request, defaults).model, std::move(questions));
  return {.request = std::move(request),
          .choices = fields["samples"].integer(1, kMaxSamples, 1),
          .writer = std::move(writer)};
}

}  // namespace fresco::protocol
