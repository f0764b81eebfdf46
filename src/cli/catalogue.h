// The published checkpoints, and which of them suits a machine. Nothing here needs their files or the network.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "runtime/memory_plan.h"

namespace fresco::cli {

struct PublishedModel {
  std::string_view name;
  std::string_view layout;  ///< One of `published_layouts`.
  double download_gigabytes;
  bool has_vision = true;
};

struct CatalogueEntry {
  PublishedModel model;
  std::optional<MemoryPlan> plan;  ///< Nothing if it does not fit.
  bool is_advised = false;
};

/// Plans each checkpoint for the machine. It advises one, unless none fits.
std::vector<CatalogueEntry> catalogue_for(const Machine& machine, const EngineOptions& options);

}  // namespace fresco::cli
