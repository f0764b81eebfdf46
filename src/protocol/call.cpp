#include "base/memory_lease.h"
#include "fresco/engine.h"
#include "protocol/protocol.h"

namespace fresco::protocol {
namespace {

/// What a copy of a text completion's request takes, without its prompt.
std::size_t copy_bytes(const Request& request) {
  std::size_t bytes = sizeof request + request.cache_salt.size();
  if (request.constraint) bytes += request.constraint->text.size() + request.constraint->description.size();
  for (const std::string& stop : request.sampling.stop) bytes += sizeof(std::string) + stop.size();
  return bytes;
}

}  // namespace

std::vector<Stream> submit(Engine& engine, Call& call) {
  if (call.prompts.empty()) return engine.submit(call.request, call.choices);
  const MemoryLease copies(call.request.memory, call.prompts.size() * copy_bytes(call.request));
  std::vector<Request> requests(call.prompts.size(), call.request);
  for (std::size_t i = 0; i < requests.size(); ++i) requests[i].prompt = std::move(call.prompts[i]);
  return engine.submit(requests, call.choices);
}

Usage total_usage(std::span<const Reply> replies, int choices) {
  Usage total;
  for (int index = 0; index < std::ssize(replies); ++index) {
    const Usage& usage = replies[index].finished.usage;
    if (index % choices == 0) {
      total.prompt_tokens += usage.prompt_tokens;
      total.cached_tokens += usage.cached_tokens;
    }
    total.completion_tokens += usage.completion_tokens;
    total.reasoning_tokens += usage.reasoning_tokens;
    total.blocks += usage.blocks;
    total.steps += usage.steps;
    total.prefill_seconds += usage.prefill_seconds;
    total.generation_seconds += usage.generation_seconds;
    total.step_seconds += usage.step_seconds;
  }
  return total;
}

}  // namespace fresco::protocol
