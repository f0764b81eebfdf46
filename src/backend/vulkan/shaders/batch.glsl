// The structs of backend/batch.h, canvas.h and operations.h, as a shader reads them. ../shader_layouts.cpp holds their
// offsets to the host's. Members of one byte are read as the word that holds them.

const int kPageTokens = 64;
const int kPadding = -1;
const int kFromLastStep = -1;
const int kNoDelta = -1;
const int kMaxAlternatives = 20;

const int kPrompt = 0;
const int kImage = 1;
const int kCanvas = 2;
const int kToken = 3;

const int kConfidenceThreshold = 1;
const int kOrl = 2;

struct Denoising {
  uint64_t seed;
  int draw;
  int step;
  float schedule;
  float least_schedule;
  float temperature;
  float entropy_bound;
  float threshold;
  int stable_steps;
  float calm_entropy;
  int ranked_tokens;
  uint bytes;  // sampler, debug_noise, freezes
  uint padding;
};

struct Segment {
  uint kind_byte;
  int adapter;
  int slot;
  int position;
  int rows;  // `length` on the host.
  uint padding;
  Denoising denoising;
  uint sliding_image_byte;
  int first_row;
  int first_soft_token;
  int sliding_page_offset;
  int global_page_offset;
  uint last_padding;
};

struct Row {
  int segment;
  int token;
  int delta;
};

struct CanvasStatus {
  int stable_steps;
  uint bytes;  // settled, failed
  float schedule;
  float first_entropy;
};
const int kStatusBytes = 16;

struct CanvasRow {
  int argmax;
  int drawn;  // `sample` on the host.
  float top_logit;
  float entropy;
  float confidence;
  float untempered_entropy;
  int last_input;  // `input` on the host.
  int next;
  int previous_argmax;
  uint bytes;  // accepted, revealed
};
const int kCanvasRowBytes = 40;

struct RankedToken {
  int token;
  float logit;
};

struct Choice {
  int expert;
  float weight;
};

ARRAY(Segments, Segment, 8);
ARRAY(Rows, Row, 4);
ARRAY(RankedTokens, RankedToken, 4);
ARRAY(Choices, Choice, 4);
ARRAY(Statuses, CanvasStatus, 4);
layout(buffer_reference, scalar, buffer_reference_align = 4) coherent buffer CanvasRows { CanvasRow at[]; };

int byte_of(uint word, int index) { return int((word >> (8 * index)) & 0xFFu); }
uint two_flags(bool first, bool second) { return uint(first) | (uint(second) << 8); }

int kind_of(Segment segment) { return byte_of(segment.kind_byte, 0); }
int sampler_of(Denoising rule) { return byte_of(rule.bytes, 0); }
bool has_debug_noise(Denoising rule) { return byte_of(rule.bytes, 1) != 0; }
bool freezes(Denoising rule) { return byte_of(rule.bytes, 2) != 0; }
bool was_accepted(CanvasRow row) { return byte_of(row.bytes, 0) != 0; }

Statuses status_of(Address slots, int slot_length, int slot) {
  return Statuses(row_at(slots, slot, kStatusBytes + slot_length * kCanvasRowBytes));
}
CanvasRows rows_of(Address slots, int slot_length, int slot) {
  return CanvasRows(Address(status_of(slots, slot_length, slot)) + uint(kStatusBytes));
}

/// The index of a KV head's entry for `position`, in a layer's `[page][kv head][token]` cache.
int cache_entry(CacheArguments cache, Segment segment, int position, int kv_head) {
  const int page_offset = cache.window > 0 ? segment.sliding_page_offset : segment.global_page_offset;
  const int page = Ints(cache.pages).at[page_offset + position / kPageTokens];
  return (page * cache.kv_heads + kv_head) * kPageTokens + position % kPageTokens;
}
