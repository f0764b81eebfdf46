// Asks NVIDIA's driver about the cards, without the CUDA toolkit. So every build has it, and it works with a driver
// that is too old for the CUDA runtime to start.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fresco::cuda {

/// The major part of the compute capability that the kernels need.
inline constexpr int kLeastMajorCapability = 8;

struct FirstCard {
  std::optional<std::string> name;     ///< If the kernels can run on it.
  std::optional<std::string> problem;  ///< If there is a card and they cannot: the cause, and what would help.
};

/// Neither is set if the machine has no card, or `CUDA_VISIBLE_DEVICES` hides them all. `cuda_major` is the version of
/// CUDA that the driver must support.
FirstCard examine_first_card(int cuda_major);

struct ListedCard {
  std::string name;
  std::optional<std::string> problem;  ///< If the kernels cannot run on it: the cause, and what would help.
};

/// The cards that the driver finds. `cuda:N` is the Nth.
std::vector<ListedCard> list_cards(int cuda_major);

}  // namespace fresco::cuda
