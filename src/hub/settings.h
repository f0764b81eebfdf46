// What the environment says, by the variables that huggingface_hub reads.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fresco::hub {

std::filesystem::path home_folder();
std::filesystem::path cache_home();
std::filesystem::path hugging_face_home();

/// Without a slash at the end.
std::string hub_endpoint();
/// `HF_TOKEN`, or what `hf auth login` saved.
std::optional<std::string> hub_token();
bool hub_is_offline();

}  // namespace fresco::hub
