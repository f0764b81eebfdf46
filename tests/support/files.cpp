#include "support/files.h"

#include <fmt/format.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace fresco::test {
namespace {

const char* data_folder() { return std::getenv("FRESCO_TEST_DATA"); }

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  return (std::ostringstream() << file.rdbuf()).str();
}

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "fresco-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() { std::filesystem::remove_all(path_); }

void TempFolder::write(const std::string& name, std::string_view bytes) const {
  std::ofstream(path_ / name, std::ios::binary) << bytes;
}

Config config_in(const std::filesystem::path& folder) {
  const std::filesystem::path settings = folder / "generation_config.json";
  return read_config(Field::read(folder / "config.json"),
                     std::filesystem::exists(settings) ? Field::read(settings) : Field::parse("{}", settings));
}

const Tokenizer& demo_tokenizer() {
  static const Tokenizer tokenizer(open_checkpoint(kDemoModel)->tokenizer(), config_in(kDemoModel).vocabulary);
  return tokenizer;
}

void WithTestData::SetUp() {
  if (data_folder() == nullptr) GTEST_SKIP() << "FRESCO_TEST_DATA is not set";
}

std::filesystem::path WithTestData::data(const std::string& name) {
  return std::filesystem::path(data_folder()) / name;
}

const Tokenizer& WithTestData::real_tokenizer() {
  static const Tokenizer tokenizer = [] {
    const TempFolder folder;
    std::filesystem::copy_file(data("formats/tokenizer/tokenizer.json.xz"), folder.path() / "tokenizer.json.xz");
    // NOLINTNEXTLINE(bugprone-command-processor): the path is one that this test made
    EXPECT_EQ(std::system(fmt::format("xz -d '{}/tokenizer.json.xz'", folder.path().string()).c_str()), 0);
    return Tokenizer(Field::read(folder.path() / "tokenizer.json"), config_in(data("formats/google")).vocabulary);
  }();
  return tokenizer;
}

std::string error_of(ErrorKind kind, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.kind() == kind ? error.what() : "an error of another kind";
  }
  return "no error";
}

}  // namespace fresco::test
