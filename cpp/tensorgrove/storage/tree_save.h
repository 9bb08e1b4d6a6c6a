#pragma once

#include "tensorgrove/storage/layout.h"
#include "tensorgrove/storage/memmap.h"

/// Carries out a planned save, and replaces the plan's leaves by mappings of what was written.
namespace tensorgrove::storage {

/// Which of `save`, `memmap` and `memmap_like` it is for.
enum class Manner : uint8_t { Save, Map, Like };

void to_folder(const TreePlan& plan, const fs::path& path, const SaveOptions& options,
               Manner manner);

void to_archive(const TreePlan& plan, const fs::path& path, const SaveOptions& options,
                Manner manner);

}  // namespace tensorgrove::storage
