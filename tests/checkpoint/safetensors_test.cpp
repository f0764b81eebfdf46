#include "checkpoint/safetensors.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "checkpoint/schemes.h"
#include "support/backend_fixture.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}})", name, dtype, shape, offsets);
}

std::string file_of(const std::string& entries, const std::string& data = std::string(16, '\0')) {
  const std::string header = "{" + entries + "}";
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  return std::string(length.begin(), length.end()) + header + data;
}

/// 1.5 and -2 in each type.
std::string good_file() {
  return file_of(R"("__metadata__": {"format": "pt"}, )" + entry("b", "BF16", "2", "0, 4") + "," +
                     entry("h", "F16", "2", "4, 8") + "," + entry("f", "F32", "2", "8, 16"),
                 "\xC0\x3F\x00\xC0\x00\x3E\x00\xC0\x00\x00\xC0\x3F\x00\x00\x00\xC0"s);
}

std::string refusal(const TempFolder& folder) {
  return error_of(ErrorKind::checkpoint, [&] { read_safetensors_folder(folder.path()); });
}

std::string refusal(const std::string& bytes) {
  const TempFolder folder;
  folder.write("model.safetensors", bytes);
  return refusal(folder);
}

TEST(Safetensors, ReadsEachNumberType) {
  const TempFolder folder;
  folder.write("model.safetensors", good_file());
  const RawTensors tensors = read_safetensors_folder(folder.path());
  for (const char* name : {"b", "h", "f"}) {
    EXPECT_THAT(tensors.take(name).floats(2), ElementsAre(1.5, -2)) << name;
    EXPECT_THAT(values_of(read_matrix(tensors, name, {2})), ElementsAre(1.5, -2)) << name;
  }
}

TEST(Safetensors, NamesATensorThatIsNotAsTheModelNeedsIt) {
  const TempFolder folder;
  folder.write("model.safetensors",
               file_of(entry("w", "U32", "2, 1", "0, 8") + "," + entry("v", "F16", "2, 2", "8, 16")));
  const auto asking_for = [&](const char* name, const Shape& shape) {
    return error_of(ErrorKind::checkpoint, [&] { read_matrix(read_safetensors_folder(folder.path()), name, shape); });
  };
  EXPECT_THAT(asking_for("x", {2, 2}), HasSubstr("lacks tensor x"));
  EXPECT_THAT(asking_for("v", {4, 1}),
              HasSubstr("tensor v has the shape [2, 2], but the model's configuration implies [4, 1]"));
  EXPECT_THAT(asking_for("w", {2, 2}), HasSubstr("tensor w is U32; fresco supports BF16, F16 and F32"));
}

TEST(Safetensors, RefusesAFileThatIsCutAnywhere) {
  const std::string whole = good_file();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(refusal(whole.substr(0, size)), AllOf(HasSubstr("model.safetensors"), HasSubstr("download it again")));
  }
}

TEST(Safetensors, RefusesAHeaderThatLies) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"\0\0\0\0\0\0\0\x80{}"s, "header of 9223372036854775808 bytes"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"},
      {file_of(entry("w", "F32", "8", "0, 32")), "ends before tensor w"},
      {file_of(entry("w", "F32", "1", "8, 4")), "offsets of tensor w are reversed"},
      {file_of(entry("w", "F32", "1", "-4, 0")), "w.data_offsets[0] is -4"},
      {file_of(entry("w", "F32", "1", "0")), "w.data_offsets is a list of 1"},
      {file_of(entry("v", "F32", "2", "0, 8") + "," + entry("w", "F32", "2", "4, 12")), "tensors v and w overlap"},
      {file_of(entry("w", "F32", "4611686018427387904, 4", "0, 0")), "shape of tensor w overflows"},
      {file_of(entry("w", "F32", "3", "0, 16")), "tensor w has 16 bytes, but its shape needs 12"},
      {file_of(entry("w", "Q4", "4", "0, 16")), "tensor w has the unknown dtype Q4"},
  };
  for (const auto& [bytes, message] : cases) EXPECT_THAT(refusal(bytes), HasSubstr(message));
}

TEST(Safetensors, AnIndexNamesOnlyShardsInItsFolder) {
  const TempFolder folder;
  folder.write("one.safetensors", good_file());
  const auto placing = [&](const char* name, const std::string& shard) {
    folder.write("model.safetensors.index.json", fmt::format(R"({{"weight_map": {{"{}": "{}"}}}})", name, shard));
    return refusal(folder);
  };
  EXPECT_EQ(placing("b", "one.safetensors"), "no error");
  EXPECT_THAT(placing("x", "one.safetensors"), HasSubstr("lacks tensor x"));
  EXPECT_THAT(placing("b", "two.safetensors"), HasSubstr("two.safetensors: No such file"));
  const std::string own_name = folder.path().filename();
  for (const std::string& shard :
       {"../" + own_name + "/one.safetensors", (folder.path() / "one.safetensors").string(), ".."s}) {
    EXPECT_THAT(placing("b", shard), AllOf(HasSubstr("weight_map.b"), HasSubstr("the model's own folder")));
  }
}

RC_GTEST_PROP(Safetensors, AChangedByteIsReadOrRefused, (char byte)) {
  std::string bytes = good_file();
  bytes[*rc::gen::inRange<std::size_t>(0, bytes.size())] = byte;
  const std::string message = refusal(bytes);
  RC_ASSERT(message == "no error" || message.find("model.safetensors") != std::string::npos);
}

}  // namespace
}  // namespace fresco::test
