// Loads and decodes the units of a quantised matrix. ../strips.h gives their layout.

layout(constant_id = kKindId) const int kKind = 2;  // `Encoding::Kind`
layout(constant_id = kBitsId) const int kBits = 4;
layout(constant_id = kGroupId) const int kGroup = 64;
layout(constant_id = kIsE2m1Id) const bool kIsE2m1 = true;

const int kBf16 = 0;
const int kFp8 = 1;
const int kAffine = 2;
const int kCentred = 3;
const int kTable = 4;

const bool kHasE4m3Scales = kKind == kTable && kGroup == 16;
const bool kHasRowScale = kKind == kFp8 || kHasE4m3Scales;
const int kGroupBytes = kKind == kFp8 ? 0 : kKind == kAffine ? 4 : kHasE4m3Scales ? 1 : 2;
const int kUnitGroups = kGroup == 16 ? 2 : 1;
/// The low bits of the codes are in one plane, and the rest in a second.
const int kLowBits = kBits == 8 ? 8 : kBits == 3 ? 2 : 4;
const int kHighBits = kBits - kLowBits;

struct Unit {
  uvec4 low;
  uvec4 high;     // With 8 bits, it is the second half of the codes.
  uvec2 groups;   // The words that hold the scales of its groups.
};

/// One row of a matrix.
struct StripRow {
  Address strip;
  uint lane;
  float scale;
};

shared float levels[16];

/// It must be followed by a barrier.
void prepare_levels() {
  const float kE2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};
  const float kIq4[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  if (kKind == kTable && thread_index() < 16) levels[thread_index()] = kIsE2m1 ? kE2m1[thread_index()] : kIq4[thread_index()];
}

uint code_bytes(int columns) { return uint(kStripRows * columns / 8 * kBits); }
uint group_bytes(int columns) { return uint(kStripRows * kGroupBytes) * (uint(columns) / uint(max(kGroup, 1))); }

StripRow strip_row(Address matrix, int row, int columns) {
  const uint scales_offset = code_bytes(columns) + group_bytes(columns);
  const Address strip = row_at(matrix, row / kStripRows, int(scales_offset) + (kHasRowScale ? 4 * kStripRows : 0));
  const uint lane = uint(row % kStripRows);
  return StripRow(strip, lane, kHasRowScale ? Floats(strip + scales_offset).at[lane] : 1);
}

Unit load_unit(StripRow row, int columns, int first_column) {
  const Address codes = row.strip + code_bytes(first_column);
  const Address high_plane = codes + uint(kStripRows * 4 * min(kLowBits, 4));
  Unit unit = Unit(uvec4(0), uvec4(0), uvec2(0));
  if (kLowBits == 2) unit.low.xy = ConstantWordPairs(codes).at[row.lane];
  if (kLowBits != 2) unit.low = ConstantChunks(codes).at[row.lane];
  if (kLowBits == 8) unit.high = ConstantChunks(high_plane).at[row.lane];
  if (kHighBits == 2) unit.high.xy = ConstantWordPairs(high_plane).at[row.lane];
  if (kHighBits == 1) unit.high.x = ConstantWords(high_plane).at[row.lane];
  if (kKind == kFp8) return unit;
  EACH(i, kUnitGroups) {
    const Address groups = row.strip + code_bytes(columns) + group_bytes(first_column + 16 * i);
    unit.groups[i] = ConstantWords(groups).at[row.lane * kGroupBytes / 4];
  }
  return unit;
}

uint bits_of_plane(uvec4 plane, int bits, int quad) {
  const int quads_in_word = 8 / bits;
  return (plane[quad / quads_in_word] >> (quad % quads_in_word * bits)) & (0x01010101u * ((1u << bits) - 1));
}

/// Four codes, a byte each, in the order 0, 2, 1, 3. So a mask gives the first two as a pair, and a shift the others.
uint quad_codes(Unit unit, int quad) {
  if (kBits == 8) return quad < 4 ? unit.low[quad % 4] : unit.high[quad % 4];
  const uint low = bits_of_plane(unit.low, kLowBits, quad);
  return kHighBits == 0 ? low : low | (bits_of_plane(unit.high, max(kHighBits, 1), quad) << kLowBits);
}
const uint kPairMask = 0x00FF00FFu;

/// Shifted into a half-precision number, an e4m3 is this many times too small.
const float kE4m3Rebias = 256;
vec2 from_e4m3_pair(uint pair) { return unpackHalf2x16(((pair & 0x007F007Fu) << 7) | ((pair & 0x00800080u) << 8)); }

/// What the codes of a quad are multiplied by, and what is then added.
vec2 scale_and_offset(Unit unit, StripRow row, int quad) {
  if (kKind == kFp8) return vec2(row.scale * kE4m3Rebias, 0);
  const uint bits = unit.groups[quad / 4 % kUnitGroups] >> (8 * (row.lane * kGroupBytes % 4));
  if (kKind == kAffine) return from_bf16(bits);
  const float scale = kHasE4m3Scales ? from_e4m3_pair(bits).x * kE4m3Rebias * row.scale : from_bf16(bits).x;
  return vec2(scale, kKind == kCentred ? -scale * float(1 << (kBits - 1)) : 0);
}

vec4 quad_values(Unit unit, StripRow row, int quad) {
  const uint codes = quad_codes(unit, quad);
  const vec2 line = scale_and_offset(unit, row, quad);
  if (kKind == kFp8) return vec4(from_e4m3_pair(codes), from_e4m3_pair(codes >> 8)) * line.x;
  const uvec4 bytes = (uvec4(codes) >> uvec4(0, 16, 8, 24)) & 0xFFu;
  if (kKind == kTable) return vec4(levels[bytes.x], levels[bytes.y], levels[bytes.z], levels[bytes.w]) * line.x;
  // A code becomes the low bits of the float 2^23, which is quicker than a conversion.
  precise vec4 numbers = uintBitsToFloat(bytes | 0x4B000000u) - 8388608.0;
  return fma(numbers, vec4(line.x), vec4(line.y));
}

#if defined(HALF)
/// The same for integer codes, two at a time. A code becomes the low bits of the number 1024.
uint pair_values(uint codes, f16vec2 line) {
  precise f16vec2 numbers = unpackFloat2x16((codes & kPairMask) | 0x64006400u) - float16_t(1024);
  return packFloat2x16(fma(numbers, line.xx, line.yy));
}
#endif

/// Stores a unit as values `32 * index` and on of the slab's row that starts at `to`.
void put_unit(int to, int index, Unit unit, StripRow row) {
#if defined(INT8)
  // Dot products take signed codes.
  const uint flip = kBits == 8 ? 0x80808080u : 0;
  EACH(part, 2) {
    uvec4 codes;
    EACH(i, 4) codes[i] = quad_codes(unit, 4 * part + i) ^ flip;
    memory[to + 2 * index + part] = codes;
  }
  vec2 line = scale_and_offset(unit, row, 0);
  if (kBits == 8) line.y += 128 * line.x;
  // Neighbouring threads hold the two units of a row, and the first stores the scales of both.
  const vec2 other_line = subgroupQuadSwapHorizontal(line);
  if (index == 0) memory[to + kSlabStride - 1] = floatBitsToUint(vec4(line, other_line));
#else
  EACH(eight, 4) {
#if defined(HALF)
    if (kKind == kAffine || kKind == kCentred) {
      const f16vec2 line = f16vec2(scale_and_offset(unit, row, 2 * eight));
      const uint first = quad_codes(unit, 2 * eight);
      const uint second = quad_codes(unit, 2 * eight + 1);
      memory[to + 4 * index + eight] = uvec4(pair_values(first, line), pair_values(first >> 8, line),
                                             pair_values(second, line), pair_values(second >> 8, line));
      continue;
    }
#endif
    put_eight(to, 4 * index + eight, quad_values(unit, row, 2 * eight), quad_values(unit, row, 2 * eight + 1));
  }
#endif
}
