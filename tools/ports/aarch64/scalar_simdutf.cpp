// Debian's stable release has no simdutf. So the functions that fresco calls are defined here, by the scalar code in
// simdutf's own headers.
#include <simdutf.h>

#include <algorithm>

namespace simdutf {

const char* detail::find(const char* start, const char* end, char character) noexcept {
  return std::find(start, end, character);
}

bool validate_utf8(const char* buf, size_t len) noexcept { return scalar::utf8::validate(buf, len); }

result validate_utf8_with_errors(const char* buf, size_t len) noexcept {
  return scalar::utf8::validate_with_errors(buf, len);
}

size_t convert_utf8_to_utf32(const char* input, size_t length, char32_t* utf32_output) noexcept {
  return scalar::utf8_to_utf32::convert(input, length, utf32_output);
}

size_t convert_utf32_to_utf8(const char32_t* input, size_t length, char* utf8_buffer) noexcept {
  return scalar::utf32_to_utf8::convert(input, length, utf8_buffer);
}

size_t maximal_binary_length_from_base64(const char* input, size_t length) noexcept {
  return scalar::base64::maximal_binary_length_from_base64(input, length);
}

result base64_to_binary(const char* input, size_t length, char* output, base64_options options,
                        last_chunk_handling_options last_chunk_options) noexcept {
  return scalar::base64::base64_to_binary_details_impl(input, length, output, options, last_chunk_options);
}

size_t binary_to_base64(const char* input, size_t length, char* output, base64_options options) noexcept {
  return scalar::base64::tail_encode_base64(output, input, length, options);
}

}  // namespace simdutf
