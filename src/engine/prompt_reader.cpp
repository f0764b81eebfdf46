#include "engine/prompt_reader.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "backend/vision_operations.h"
#include "base/error.h"
#include "base/host.h"
#include "base/semaphore_guard.h"
#include "chat/prompt.h"
#include "chat/prompt_writer.h"
#include "image/decode.h"
#include "image/resize.h"

namespace fresco {
namespace {

constexpr std::string_view kUnreadableImage = "\n[An image was here. It could not be read, so you cannot see it.]\n";

[[noreturn]] void refuse(const Image& image, std::string_view problem) {
  throw Error(ErrorKind::image, fmt::format("the image {} {}", image.name, problem), image.name);
}

std::size_t picture_bytes(const Prompt& prompt) {
  std::size_t bytes = 0;
  for (const PromptPicture& placed : prompt.pictures) bytes += placed.picture->pixels.size();
  return bytes;
}

/// The message starts with the words that make an agent shorten its history.
void require_room_for_pictures(std::size_t bytes) {
  if (bytes <= kMaxPictureBytes) return;
  fail(
      ErrorKind::too_long,
      "the maximum context length is exceeded by the images, which take over {} MiB once they are resized; send fewer, "
      "or lower their detail",
      kMaxPictureBytes >> 20U);
}

int checked_budget(int tokens) {
  if (!std::ranges::binary_search(kImageBudgets, tokens)) {
    fail(ErrorKind::invalid, "an image's budget is {} tokens; give one of {}", tokens, fmt::join(kImageBudgets, ", "));
  }
  return tokens;
}

/// The cache gets a sixteenth of the available memory, but no more than one request's pictures may take.
std::size_t picture_cache_bytes() { return std::min(kMaxPictureBytes, allocatable_bytes() / 16); }

}  // namespace

PromptReader::PromptReader(const Tokenizer& tokenizer, const Config& config, std::optional<int> image_tokens)
    : tokenizer_(tokenizer),
      markers_(tokenizer),
      is_gemma4_(config.is_gemma4),
      vision_(config.vision),
      cache_(picture_cache_bytes()) {
  if (image_tokens) checked_budget(*image_tokens);
  if (image_tokens && vision_) vision_->default_budget = *image_tokens;
}

Prompt PromptReader::read(const Request& request, int context_tokens, MemoryLease& memory) const {
  const RenderedPrompt rendered =
      render_prompt(tokenizer_, request, context_tokens, is_gemma4_ ? ChatFormat::gemma4 : ChatFormat::diffusion_gemma);
  if (const auto places = std::ranges::count(rendered.tokens, markers_.image); places != std::ssize(rendered.images)) {
    fail(ErrorKind::invalid, "the prompt has {} <|image|> markers and {} images; give one marker for each image",
         places, rendered.images.size());
  }
  Prompt prompt{.salt = sha256({std::as_bytes(std::span(request.cache_salt))})};
  std::size_t charged_bytes = 0;
  auto image = rendered.images.begin();
  for (const Token token : rendered.tokens) {
    if (token != markers_.image) {
      prompt.tokens.push_back(token);
      continue;
    }
    if (std::ssize(prompt.tokens) > context_tokens) refuse_long_prompt(context_tokens, "more");
    add_image(**image, request.memory, prompt);
    ++image;
    const std::size_t bytes = picture_bytes(prompt);
    require_room_for_pictures(bytes);
    memory.grow_by(bytes - charged_bytes);
    charged_bytes = bytes;
  }
  memory.grow_by(prompt.tokens.capacity() * sizeof(Token));
  return prompt;
}

void PromptReader::add_image(const Image& image, const Meter& meter, Prompt& prompt) const {
  PromptPicture placed;
  try {
    placed = prepare(image, prompt.salt, meter);
  } catch (const Error& error) {
    if (!image.optional || error.kind() != ErrorKind::image) throw;
    std::ranges::copy(tokenizer_.encode(kUnreadableImage), std::back_inserter(prompt.tokens));
    return;
  }
  prompt.tokens.push_back(markers_.open_image);
  placed.position = static_cast<int>(prompt.tokens.size());
  prompt.tokens.insert(prompt.tokens.end(), placed.tokens, markers_.image);
  prompt.tokens.push_back(markers_.close_image);
  prompt.pictures.push_back(std::move(placed));
}

PromptPicture PromptReader::prepare(const Image& image, const Digest& salt, const Meter& meter) const {
  if (!vision_) {
    refuse(image,
           "cannot be seen, as no vision tower is loaded; use a checkpoint that has one, without `vision = false`");
  }
  const int budget = checked_budget(image.tokens.value_or(vision_->default_budget));
  const Digest key = sha256({bytes_of(salt), bytes_of(budget), std::as_bytes(std::span(image.bytes))});
  if (std::optional<PromptPicture> known = cache_.find(key)) return std::move(*known);
  PromptPicture picture = decode_and_resize(image, *vision_, budget, meter);
  cache_.add(key, picture);
  return picture;
}

PromptPicture PromptReader::decode_and_resize(const Image& image, const VisionConfig& vision, int budget,
                                              const Meter& meter) const {
  const SemaphoreGuard turn(decoders_);
  MemoryLease decoding(meter);
  const Picture picture = decode_image(image.bytes, image.name, &decoding);
  const Size size = fit_to_budget(picture.size, budget, vision.pool_side * kPatchPixels);
  if (const int patches = std::max(size.width, size.height) / kPatchPixels; patches > vision.positions) {
    refuse(image, fmt::format("is {} patches long, and this model takes {}; crop it, or lower its budget", patches,
                              vision.positions));
  }
  decoding.grow_by(area(std::max(picture.size.height, size.height), size.width * Picture::kChannels));
  const auto resized = std::make_shared<const Picture>(resize(picture, size));
  return {.tokens = vision.tokens_of(size.width, size.height),
          .picture = resized,
          .digest = sha256({bytes_of(size), std::as_bytes(std::span(resized->pixels))}),
          .sliding = is_gemma4_};
}

}  // namespace fresco
