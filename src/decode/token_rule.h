#pragma once

#include "backend/cpu/logit_row.h"
#include "checkpoint/config.h"
#include "fresco/sampling.h"

namespace fresco {

/// How autoregressive mode draws a token, with every default filled in.
struct TokenRule {
  cpu::DrawRule draw;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float softcap = 0;
};

inline TokenRule token_rule(const Sampling& sampling, const Config& config) {
  const int top_k = sampling.top_k.value_or(config.generation.top_k);
  const float top_p = sampling.top_p.value_or(config.generation.top_p);
  return {.draw = {sampling.temperature, top_k, top_p, sampling.min_p},
          .repetition_penalty = sampling.repetition_penalty,
          .presence_penalty = sampling.presence_penalty,
          .frequency_penalty = sampling.frequency_penalty,
          .softcap = config.softcap};
}

}  // namespace fresco
