#include "cli/reply_printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/statistics.h"
#include "cli/live_canvas.h"
#include "cli/signals.h"
#include "cli/terminal.h"

namespace fresco::cli {
namespace {

constexpr std::chrono::milliseconds kInterruptPoll{10};

std::string_view name_of(FinishReason reason) {
  if (reason == FinishReason::cancelled) return "Aborted";
  return reason == FinishReason::stop ? "Stop" : "Length";
}

double per_second(std::int64_t count, double seconds) { return seconds > 0 ? static_cast<double>(count) / seconds : 0; }

void show_progress(const Progress& progress, int prompt_tokens) {
  show_status(progress.steps == 0
                  ? fmt::format("Reading the prompt: {} of {} tokens", progress.prefilled_tokens, prompt_tokens)
                  : fmt::format("Denoising: step {}", progress.steps));
}

/// Shows each event where it belongs: the answer on standard output, and all else on standard error.
class PlainPrinter {
 public:
  explicit PlainPrinter(bool debug_canvas) : debug_canvas_(debug_canvas) {}

  void operator()(const Started& started) { prompt_tokens_ = started.prompt_tokens; }

  void operator()(const Progress& progress) const {
    if (!has_printed_) show_progress(progress, prompt_tokens_);  // or the status line would overwrite text
  }

  void operator()(const Block& block) {
    if (!debug_canvas_) return;
    end_note_line();
    write_note(fmt::format("DIFFUSION_COMMIT block={} ids={}\n", block.index, fmt::join(block.tokens, ",")));
  }

  void operator()(const Reasoning& thought) {
    clear_status();
    write_note(thought.text);
    note_line_open_ = !thought.text.ends_with('\n');
  }

  void operator()(const Text& answer) {
    end_note_line();
    write_output(answer.text);
    answer_line_open_ = !answer.text.ends_with('\n');
  }

  void operator()(const auto& /*other*/) const {}

  void end_lines() {
    end_note_line();
    if (std::exchange(answer_line_open_, false)) write_output("\n");
  }

 private:
  void clear_status() {
    if (!std::exchange(has_printed_, true)) show_status("");
  }

  void end_note_line() {
    clear_status();
    if (std::exchange(note_line_open_, false)) write_note("\n");
  }

  bool debug_canvas_;
  int prompt_tokens_ = 0;
  bool has_printed_ = false;
  bool note_line_open_ = false;
  bool answer_line_open_ = false;
};

/// Shows thought, answer and drafts on the terminal.
class LivePrinter {
 public:
  explicit LivePrinter(LiveCanvas::Look look) : canvas_(look) {}

  void operator()(const Started& started) { prompt_tokens_ = started.prompt_tokens; }

  void operator()(const Progress& progress) const {
    if (progress.steps == 0) show_progress(progress, prompt_tokens_);
  }

  void operator()(const Draft& draft) const { write_drawing(canvas_.show(draft.spans, screen_size())); }
  void operator()(const Reasoning& more) { commit({.text = more.text, .settled = true, .thought = true}); }
  void operator()(const Text& more) { commit({.text = more.text, .settled = true}); }
  void operator()(const auto& /*other*/) const {}

  void end_lines() { write_drawing(canvas_.finish(screen_size())); }

 private:
  void commit(const DraftSpan& text) { write_drawing(canvas_.commit(text, screen_size())); }

  LiveCanvas canvas_;
  int prompt_tokens_ = 0;
};

template <class Printer>
Reply follow(Stream& stream, Printer printer, const PrintOptions& options) {
  Reply reply;
  try {
    for (std::optional<Event> event; !event || !std::holds_alternative<Finished>(*event);) {
      if (stop_requested()) stream.cancel();
      event = stream.next(kInterruptPoll);
      if (!event) continue;
      if (options.on_event) options.on_event(*event);
      std::visit(printer, std::as_const(*event));
      reply.add(*event);
    }
  } catch (const Error&) {
    printer.end_lines();
    throw;
  }
  printer.end_lines();
  return reply;
}

}  // namespace

Reply print_reply(Stream& stream, const PrintOptions& options) {
  if (!options.live || !can_redraw() || options.debug_canvas)
    return follow(stream, PlainPrinter(options.debug_canvas), options);
  const WholeDrawings whole_drawings;
  using Look = LiveCanvas::Look;
  const Look in_colour = options.markdown ? Look::markdown : Look::coloured;
  return follow(stream, LivePrinter(wants_colour() ? in_colour : Look::plain), options);
}

void report_cut(const Finished& finished, const Sampling& sampling, int context_tokens) {
  if (finished.reason != FinishReason::length) return;
  const int room = context_tokens - finished.usage.prompt_tokens;
  if (finished.looped) {
    write_note("[The reply was cut, as it kept repeating itself; --allow-loops lets it go on]\n");
  } else if (const int budget = sampling.max_tokens.value_or(room); budget < room) {
    write_note(fmt::format("[The reply was cut to fit {} tokens; raise --max-tokens]\n", budget));
  } else {
    write_note(fmt::format("[The reply was cut to fit the context of {} tokens; raise --ctx-size, or say less]\n",
                           context_tokens));
  }
}

void report_speed(const Usage& usage) {
  const double seconds = usage.generation_seconds;
  write_note(fmt::format("[Generated {} tokens in {:.2f}s = {:.2f} tok/s]\n", usage.completion_tokens, seconds,
                         per_second(usage.completion_tokens, seconds)));
}

void report_profile(const Finished& finished, const std::vector<double>& step_seconds) {
  const Usage& usage = finished.usage;
  const double seconds = usage.generation_seconds;
  write_note(fmt::format(
      "[Diffusion Profile]\n"
      "  Prompt: {} tokens in {:.3f}s = {:.2f} tok/s\n"
      "  Canvas: {} tokens across {} blocks = {:.2f} tok/s\n"
      "  Denoising: {} steps, work {} tokens = {:.2f} work tok/s\n"
      "  Step: {:.2f} ms, with {:.1f} experts touched per layer\n"
      "  Finish reason: {}\n",
      usage.prompt_tokens, usage.prefill_seconds, per_second(usage.prompt_tokens, usage.prefill_seconds),
      usage.canvas_tokens, usage.blocks, per_second(usage.canvas_tokens, seconds), usage.steps, usage.work_tokens,
      per_second(usage.work_tokens, seconds), step_seconds.empty() ? 0 : 1e3 * median(step_seconds),
      usage.experts_touched / std::max(usage.steps, 1), name_of(finished.reason)));
}

}  // namespace fresco::cli
