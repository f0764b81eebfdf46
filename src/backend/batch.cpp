#include "backend/batch.h"

#include <algorithm>

#include "backend/rules.h"

namespace fresco {
namespace {

template <class T>
void append_bytes(std::vector<std::byte>& bytes, const std::vector<T>& values) {
  const auto added = std::as_bytes(std::span(values));
  bytes.insert(bytes.end(), added.begin(), added.end());
}

int delta_of(const Segment& segment) {
  return segment.adapter == kNoAdapter ? kNoDelta : delta_index(segment.adapter, segment.kind == SegmentKind::canvas);
}

}  // namespace

void Batch::add(Segment segment, std::span<const Token> tokens, const PerPool<PageList>& pages) {
  for (int pool = 0; pool < kPools; ++pool) {
    segment.page_offset[pool] = static_cast<int>(pages_.size()) - pages[pool].first_page;
    pages_.insert(pages_.end(), pages[pool].pages.begin(), pages[pool].pages.end());
  }
  append(segment, tokens);
}

void Batch::extend(Segment segment, std::span<const Token> tokens) {
  segment.page_offset = segments_.back().page_offset;
  append(segment, tokens);
}

void Batch::append(Segment segment, std::span<const Token> tokens) {
  segment.length = static_cast<int>(tokens.size());
  segment.first_soft_token = soft_tokens_;
  if (segment.kind == SegmentKind::image) soft_tokens_ += segment.length;
  segments_.push_back(segment);
  tokens_.emplace_back(tokens.begin(), tokens.end());
}

Batch::Packed Batch::pack(int granule) const {
  std::vector<Segment> segments = segments_;
  std::vector<Row> rows;
  // Appends the rows of all segments of these kinds, and returns how many rows there are then.
  const auto place = [&](std::initializer_list<SegmentKind> kinds) {
    for (int index = 0; index < std::ssize(segments); ++index) {
      if (std::ranges::find(kinds, segments[index].kind) == kinds.end()) continue;
      segments[index].first_row = static_cast<int>(rows.size());
      for (const Token token : tokens_[index]) rows.push_back({index, token, delta_of(segments[index])});
    }
    return static_cast<int>(rows.size());
  };
  Packed packed;
  BatchShape& shape = packed.shape;
  shape.segments = static_cast<int>(segments.size());
  for (const Segment& segment : segments) {
    shape.has_deltas |= segment.adapter != kNoAdapter;
    if (segment.kind != SegmentKind::canvas) continue;
    shape.canvases += 1;
    (is_cold(segment.denoising) ? shape.has_cold_canvas : shape.has_warm_canvas) = true;
    shape.has_adaptive_canvas |= is_adaptive(segment.denoising);
  }
  shape.canvas_rows = round_up(place({SegmentKind::canvas}), granule);
  rows.resize(shape.canvas_rows);
  shape.token_rows = place({SegmentKind::token}) - shape.canvas_rows;
  const int used_rows = place({SegmentKind::prompt, SegmentKind::image});
  const bool only_a_few_tokens = used_rows == shape.token_rows && used_rows <= kFewRows;
  shape.rows = only_a_few_tokens ? used_rows : round_up(used_rows, granule);
  rows.resize(shape.rows);

  append_bytes(packed.bytes, segments);
  append_bytes(packed.bytes, rows);
  append_bytes(packed.bytes, pages_);
  return packed;
}

BatchView Batch::Packed::view(const std::byte* copy) const {
  const auto* segments = reinterpret_cast<const Segment*>(copy);
  const auto* rows = reinterpret_cast<const Row*>(segments + shape.segments);
  return {shape, segments, rows, reinterpret_cast<const int*>(rows + shape.rows)};
}

std::size_t Batch::packed_bytes(const BatchShape& shape, int pages) {
  return shape.segments * sizeof(Segment) + shape.rows * sizeof(Row) + pages * sizeof(int);
}

}  // namespace fresco
