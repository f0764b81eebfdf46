#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/checkpoint.h"
#include "fresco/error.h"
#include "tokenizer/tokenizer.h"

namespace fresco::test {

inline constexpr const char* kDemoModel = "models/demo";
/// Random weights, scaled so that each of them moves the logits, and a window of 16.
inline constexpr const char* kProbeModel = "tests/parity/probe-model";

std::string read_file(const std::filesystem::path& path);

/// A folder that is removed with its contents.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  void write(const std::string& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

/// The folder needs no weights.
Config config_in(const std::filesystem::path& folder);

const Tokenizer& demo_tokenizer();

/// For tests of files that are not part of the project. They are skipped unless `FRESCO_TEST_DATA` names their folder.
class WithTestData : public testing::Test {
 protected:
  void SetUp() override;

  static std::filesystem::path data(const std::string& name);
  static const Tokenizer& real_tokenizer();
};

/// The message of the `Error` of this kind that `action` throws, or else words that say what happened instead.
std::string error_of(ErrorKind kind, const std::function<void()>& action);

}  // namespace fresco::test
