#pragma once

#include <functional>

#include "engine/admission.h"
#include "engine/runner.h"
#include "fresco/events.h"

namespace fresco {

struct Listener {
  std::function<void(Event)> emit;
  std::function<bool()> cancelled;  ///< Asked before each pass.
};

/// Runs a job to its end, from `Started` to `Finished`. If it throws, the runner is ready for the next job.
void generate(Runner& runner, const Tokenizer& tokenizer, const Job& job, const Listener& listener);

}  // namespace fresco
