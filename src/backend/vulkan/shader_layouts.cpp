// shaders/batch.glsl and units.glsl repeat these layouts and numbers. If an assertion fails, change them to match.
#include <cstddef>

#include "backend/operations.h"
#include "backend/vulkan/shaders/arguments.h"

namespace fresco::vulkan {

static_assert(sizeof(Denoising) == 56 && offsetof(Denoising, schedule) == 16 && offsetof(Denoising, temperature) == 24);
static_assert(offsetof(Denoising, ranked_tokens) == 44 && offsetof(Denoising, sampler) == 48);
static_assert(offsetof(Denoising, debug_noise) == 49 && offsetof(Denoising, freezes) == 50);
static_assert(sizeof(Segment) == 104 && offsetof(Segment, slot) == 8 && offsetof(Segment, denoising) == 24);
static_assert(offsetof(Segment, first_row) == 84 && offsetof(Segment, page_offset) == 92 && kSlidingPool == 0);
static_assert(sizeof(Row) == 12 && offsetof(Row, delta) == 8);
static_assert(sizeof(CanvasStatus) == 16 && offsetof(CanvasStatus, failed) == 5 &&
              offsetof(CanvasStatus, schedule) == 8);
static_assert(sizeof(CanvasRow) == 40 && offsetof(CanvasRow, input) == 24 && offsetof(CanvasRow, revealed) == 37);
static_assert(sizeof(LoraFactors) == 24 && offsetof(LoraFactors, rank) == 16);

static_assert(static_cast<int>(SegmentKind::image) == 1 && static_cast<int>(SegmentKind::canvas) == 2);
static_assert(static_cast<int>(Sampler::confidence_threshold) == 1 && static_cast<int>(Sampler::orl) == 2);
static_assert(static_cast<int>(Encoding::Kind::affine) == 2 && static_cast<int>(Encoding::Kind::table) == 4);
static_assert(kPageTokens == 64 && kMaxAlternatives == 20 && kMaxTopK == 32 && kInt8Group == kUnitValues);
static_assert(kMaxExperts <= kUsualThreads && kMaxHidden <= 16 * kUsualThreads);
static_assert(kMaxVocabulary / kSummaryTokens <= kUsualThreads * kUsualThreads);

}  // namespace fresco::vulkan
