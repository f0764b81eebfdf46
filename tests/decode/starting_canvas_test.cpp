#include "decode/starting_canvas.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <regex>

#include "fresco/engine.h"
#include "support/backend_fixture.h"
#include "support/files.h"
#include "tokenizer/decoder.h"

namespace fresco::test {
namespace {

using testing::HasSubstr;

Request starting_from(Seed seed, const Sampling& sampling = {.seed = 1, .max_denoising_steps = 6}) {
  return {.prompt = std::vector<Message>{{.content = "Go on."}},
          .start = std::move(seed),
          .thinking = false,
          .drafts = true,
          .sampling = sampling};
}

struct Course {
  std::vector<Draft> drafts;
  std::vector<Block> blocks;
  Reply reply;
};

Course course_of(Stream stream) {
  Course course;
  while (const std::optional<Event> event = stream.next(std::chrono::minutes(1))) {
    if (const auto* draft = std::get_if<Draft>(&*event)) course.drafts.push_back(*draft);
    if (const auto* block = std::get_if<Block>(&*event)) course.blocks.push_back(*block);
    course.reply.add(*event);
  }
  return course;
}

std::string text_of(const Draft& draft) {
  std::string text;
  for (const DraftSpan& span : draft.spans) text += span.thought ? "" : span.text;
  return text;
}

TEST(DraftTest, IsSpelledAsOfItsOwnBlockEvenWhenReadAfterTheEngineIsGone) {
  const Request request =
      starting_from({}, {.max_tokens = 48, .seed = 1, .max_denoising_steps = 2, .max_canvas_length = 24});
  std::optional<Engine> engine(std::in_place, kProbeModel, EngineOptions{.device = "cpu"});
  Stream late = engine->submit(request);
  const Course prompt = course_of(engine->submit(request));  // it runs second
  engine.reset();
  const Course course = course_of(std::move(late));
  ASSERT_EQ(course.drafts.size(), 4);
  for (int step = 0; step < 4; ++step) EXPECT_EQ(text_of(course.drafts[step]), text_of(prompt.drafts[step]));
  EXPECT_THAT(course.reply.text, testing::StartsWith(text_of(course.drafts[1]) + text_of(course.drafts[3])));
  EXPECT_NE(text_of(course.drafts[3]), "");
}

using SeedingOnDevice = ModelOnEachBackend;
FRESCO_ON_EACH_BACKEND(SeedingOnDevice);

TEST_P(SeedingOnDevice, PinnedRowsSurviveEveryStepOfTheFirstBlockAlone) {
  Engine engine(kProbeModel, here());
  std::vector<SeedRow> rows(21);
  for (int row = 0; row < 21; ++row) rows[row] = {.token = 400 + row, .pinned = row % 4 == 0};
  for (const Sampler sampler : {Sampler::entropy_bound, Sampler::confidence_threshold}) {
    const Sampling sampling{
        .max_tokens = 48, .seed = 1, .max_denoising_steps = 6, .sampler = sampler, .max_canvas_length = 24};
    const Course course = course_of(engine.submit(starting_from(rows, sampling)));
    ASSERT_EQ(course.drafts.size(), 12);
    for (int step = 0; step < 12; ++step) {
      int unchanged_free_rows = 0;
      for (int row = 0; row < 21; ++row) {
        const bool is_held = step == 0 || (step < 6 && rows[row].pinned);
        const bool is_unchanged = course.drafts[step].canvas[row] == 400 + row;
        EXPECT_TRUE(is_unchanged || !is_held) << step << " " << row;
        unchanged_free_rows += is_unchanged && !is_held ? 1 : 0;
      }
      EXPECT_LE(unchanged_free_rows, 1) << step << ": a free row draws its first token once in 1,024 times";
    }
    for (int row = 0; row < 21; row += 4) EXPECT_EQ(course.blocks[0].tokens[row], 400 + row);
  }
}

TEST_P(SeedingOnDevice, AFillsTextSurvivesEveryStepWhateverLandsInItsGaps) {
  Engine engine(kProbeModel, here());
  const Fill fill{"Dear {{30}}é<turn|>, {{name}} thanks {{ 40 }}☃."};
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const Course course = course_of(engine.submit(starting_from(fill, {.seed = seed, .max_denoising_steps = 3})));
    const auto keeps_text =
        testing::AllOf(testing::StartsWith("Dear "), HasSubstr("é<turn|>, {{name}} thanks "), testing::EndsWith("☃."));
    for (const Draft& draft : course.drafts) {
      EXPECT_THAT(text_of(draft), keeps_text);
      EXPECT_THAT(engine.detokenize(draft.canvas), HasSubstr(", {{name}} thanks "));
    }
    EXPECT_EQ(course.reply.text, text_of(course.drafts.back()));
    EXPECT_EQ(course.reply.finished.reason, FinishReason::stop);
  }
}

TEST_P(SeedingOnDevice, LabelsHaveTheHeadsLogitsBesideAnotherRequest) {
  Engine engine(kProbeModel, here({.parallel = 2}));
  const Stream other = engine.submit(starting_from({}, {.max_denoising_steps = 1'000'000, .max_canvas_length = 9}));
  std::vector<SeedRow> rows(7);
  for (Token token = 0; token < 1024; ++token) rows[5].labels.push_back(token);
  const Course course = course_of(engine.submit(starting_from(rows, {.max_tokens = 7, .max_denoising_steps = 2})));
  ASSERT_EQ(course.reply.labels.rows.size(), 1);
  EXPECT_NEAR(std::ranges::max(course.reply.labels.rows[0]), course.drafts.back().top_logit[5], 0.02);
}

TEST(StartingCanvas, APredictionFindsItsPlaceAgain) {
  const Tokenizer& tokenizer = demo_tokenizer();
  const std::string text = "0123456789 a 0123456789 b 0123456789 c";
  const StartingCanvas start({.prompt = std::string(), .start = Prediction{text}}, tokenizer, 256);
  const auto after = [&](std::string_view written) {
    return decode(tokenizer, start.canvas_after(tokenizer.encode(written), 256));
  };
  EXPECT_EQ(after(""), text + "<turn|>");
  EXPECT_EQ(after("So: 0123456789 a 0123456789"), " b 0123456789 c<turn|>");
  EXPECT_EQ(after("9876543210"), "");
  EXPECT_EQ(start.canvas_after({}, 4), tokenizer.encode("0123"));
}

TEST(StartingCanvas, WhatDoesNotFitIsRefusedWithTheBound) {
  Engine engine(kDemoModel, {.device = "cpu"});
  const auto refusal = [&](const Request& request) {
    return error_of(ErrorKind::invalid, [&] { engine.submit(request).cancel(); });
  };
  EXPECT_THAT(refusal(starting_from(std::vector<SeedRow>(257))), HasSubstr("at most 256"));
  EXPECT_THAT(refusal(starting_from(std::vector<SeedRow>{{1024}})), HasSubstr("0 to 1023"));
  EXPECT_THAT(refusal(starting_from(Fill{"{{200}} and {{56}}"})), HasSubstr("256 rows"));
  EXPECT_THAT(refusal(starting_from(Fill{"{{99999999999}}"})), HasSubstr("1 to 256"));
  EXPECT_THAT(refusal(starting_from(Fill{"{{0}}"})), HasSubstr("1 to 256"));
  EXPECT_THAT(refusal(starting_from(Fill{"none"})), HasSubstr("has no gap"));
  EXPECT_THAT(refusal(starting_from(Fill{"{{20}}"}, {.max_tokens = 8})), HasSubstr("leaves 8"));
  EXPECT_THAT(refusal(starting_from(Fill{"{{2}}"}, {.mode = Mode::autoregressive})), HasSubstr("diffusion mode"));
  Request constrained = starting_from(Fill{"{{2}}"});
  constrained.constraint = {Constraint::Kind::regex, "a"};
  EXPECT_THAT(refusal(constrained), HasSubstr("constraint"));
}

RC_GTEST_PROP(StartingCanvas, AFillKeepsAllThatIsNoGap, ()) {
  const auto piece = rc::gen::element<std::string>("{", "}", "{{", "}}", "{{1}}", "2", "é", "a");
  std::string text = "{{1}}";
  for (const std::string& more : *rc::gen::resize(12, rc::gen::container<std::vector<std::string>>(piece)))
    text += more;
  RC_PRE(text.find("222") == std::string::npos);
  const StartingCanvas start({.prompt = std::string(), .start = Fill{text}}, demo_tokenizer(), 256);
  Tokens held;
  for (const SeedRow& row : start.rows()) {
    if (row.token) held.push_back(*row.token);
  }
  RC_ASSERT(decode(demo_tokenizer(), held) == std::regex_replace(text, std::regex(R"(\{\{\d+\}\})"), "") + "<turn|>");
}

}  // namespace
}  // namespace fresco::test
