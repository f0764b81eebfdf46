#include "checkpoint/gguf.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "checkpoint/gguf_blocks.h"
#include "checkpoint/warnings.h"
#include "support/backend_fixture.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::HasSubstr;

constexpr std::uint64_t kHuge = std::uint64_t{1} << 63U;

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string u32(std::uint32_t value) { return bytes_of(value); }
std::string u64(std::uint64_t value) { return bytes_of(value); }
std::string text(const std::string& value) { return u64(value.size()) + value; }

std::string entry(const std::string& name, std::uint64_t columns, std::uint64_t rows, std::uint32_t type,
                  std::uint64_t offset) {
  return text(name) + u32(2) + u64(columns) + u64(rows) + u32(type) + u64(offset);
}

/// Its data is one Q8_0 block: a scale of 0.5, and the codes -2 and 3.
std::string file_of(const std::vector<std::string>& tensors,
                    const std::string& value = u32(9) + u32(8) + u64(1) + text("a")) {
  std::string bytes = "GGUF" + u32(3) + u64(tensors.size()) + u64(1) + text("key") + value;
  for (const std::string& tensor : tensors) bytes += tensor;
  bytes.resize(round_up<std::size_t>(bytes.size(), 32));
  return bytes + "\x00\x38\xFE\x03"s + std::string(30, '\0');
}

std::string good_file() { return file_of({entry("w", 32, 1, 8, 0)}); }

Gguf read(const std::string& bytes) {
  const TempFolder folder;
  folder.write("model.gguf", bytes);
  return read_gguf(folder.path() / "model.gguf");
}

std::string refusal(const std::string& bytes) {
  return error_of(ErrorKind::checkpoint, [&] { read(bytes); });
}

TEST(GgufTest, WarnsOfUnknownSamplerSettingsAndTemplates) {
  const Field metadata = Field::parse(R"({"diffusion.canvas_length": 256, "diffusion.power": 2, "general.name": "a",
      "general.sampling.temp": 1.0, "general.sampling.top_k": 64, "tokenizer.chat_template": "a"})",
                                      "model.gguf");
  EXPECT_THAT(gguf_warnings(metadata), testing::ElementsAre(HasSubstr("diffusion.power"), HasSubstr("chat template")));
}

TEST(GgufTest, ReadsMetadataAndBlocks) {
  const Gguf gguf = read(good_file());
  EXPECT_EQ(gguf.metadata["key"].items().front().text(), "a");
  const Floats values = values_of(gguf_matrix(gguf.tensors.take("w"), {1, 32}));
  EXPECT_THAT(std::span(values).first(3), testing::ElementsAre(-1, 1.5, 0));
}

TEST(GgufTest, RefusesAFileThatIsCutAnywhere) {
  const std::string whole = good_file();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(refusal(whole.substr(0, size)), AllOf(HasSubstr("model.gguf"), HasSubstr("download it again")));
  }
}

TEST(GgufTest, RefusesAHeaderThatLies) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"},
      {"GGML" + u32(3), "does not start as GGUF"},
      {"GGUF" + u32(1), "GGUF version 1"},
      {"GGUF" + u32(3) + u64(kHuge), "claims 9223372036854775808 entries"},
      {file_of({}, u32(8) + u64(kHuge)), "cut off, in key"},
      {file_of({}, u32(9) + u32(0) + u64(kHuge)), "entries, in key"},
      {file_of({}, u32(9) + u32(9) + u64(1)), "key has a value of an unknown type"},
      {file_of({}, u32(8) + text("\xFF")), "not UTF-8"},
      {file_of({entry("w", 32, 2, 8, 0)}), "ends before tensor w"},
      {file_of({entry("w", 32, 1, 8, kHuge)}), "ends before tensor w"},
      {file_of({entry("w", 32, kHuge / 2, 8, 0)}), "shape of tensor w overflows"},
      {file_of({entry("w", 32, kHuge, 8, 0)}), "shape of tensor w overflows"},
      {file_of({entry("w", 16, 2, 8, 0)}), "tensor w are no whole blocks of Q8_0"},
      {file_of({entry("v", 2, 1, 0, 0), entry("w", 2, 1, 0, 4)}), "tensors v and w overlap"},
      {file_of({entry("w", 1, 1, 0, 0), entry("w", 1, 1, 0, 4)}), "tensor w twice"},
      {file_of({entry("w", 256, 1, 10, 0)}), "tensor w is Q2_K; fresco supports F32, F16, BF16, Q8_0"},
      {file_of({entry("w", 32, 1, 999, 0)}), "tensor w is of the unknown type 999"},
  };
  for (const auto& [bytes, message] : cases) EXPECT_THAT(refusal(bytes), HasSubstr(message));
}

RC_GTEST_PROP(GgufTest, AChangedByteIsReadOrRefused, (char byte)) {
  std::string bytes = good_file();
  bytes[*rc::gen::inRange<std::size_t>(0, bytes.size())] = byte;
  const std::string message = refusal(bytes);
  RC_ASSERT(message == "no error" || message.find("model.gguf") != std::string::npos);
}

}  // namespace
}  // namespace fresco::test
