#include "protocol/canvas_fields.h"

#include <nlohmann/json.hpp>

#include "protocol/common_fields.h"

namespace fresco::protocol {
namespace {

Field vllm_field(const Field& body, const char* key) {
  return body[key].present() ? body[key] : body["vllm_xargs"][key];
}

Prediction read_prediction(const Field& field) {
  field["type"].expect("content");
  const Field content = field["content"];
  if (!content.is_list()) return {content.text()};
  Prediction prediction;
  for (const Field& part : content.items()) prediction.text += part["text"].text();
  return prediction;
}

std::vector<SeedRow> read_rows(const Field& canvas, const Field& pinned) {
  std::vector<SeedRow> rows;
  for (const Token token : read_token_ids(canvas)) rows.push_back({token});
  if (rows.empty()) canvas.refuse("a list of at least one token id");
  for (const Field& row : pinned.items_or_none()) rows[row.integer(0, static_cast<int>(rows.size()) - 1)].pinned = true;
  return rows;
}

}  // namespace

Seed read_start(const Field& body) {
  for (const Field& place : {body, body["vllm_xargs"]})
    refuse_if_set(place, {"diffusion_read_only"}, "use /v1/systemone");
  const Field canvas = vllm_field(body, "diffusion_seed_canvas");
  const Field pinned = vllm_field(body, "diffusion_pinned");
  const Field prediction = body["prediction"];
  const Field fill = body["fill"];
  if (!canvas.present() && !pinned.json().empty()) pinned.reject("needs diffusion_seed_canvas; give that too");
  if (canvas.present() && (prediction.present() || fill.present()))
    canvas.reject("cannot start the canvas together with prediction or fill; give one of them");
  if (prediction.present() && fill.present())
    fill.reject("cannot start the canvas together with prediction; give one of them");

  if (canvas.present()) return read_rows(canvas, pinned);
  if (prediction.present()) return read_prediction(prediction);
  if (fill.present()) return Fill{fill.text()};
  return {};
}

}  // namespace fresco::protocol
