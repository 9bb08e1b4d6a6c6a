#pragma once

#include "tensorgrove/storage/compression.h"

/// Converts between the folder of a saved container and its archive, without loading either.
namespace tensorgrove::storage {

bool is_archive(const fs::path& path);

/// Writes every file in `folder` to a ZIP archive. Only tensors are compressed.
void pack_folder(const fs::path& folder, const fs::path& archive,
                 Compression compression = Compression::Stored, std::optional<int> level = {});

void unpack_archive(const fs::path& archive, const fs::path& folder);

/// Reads every entry, and throws if one does not match its checksum.
void verify_archive(const fs::path& archive);

/// Recomputes the checksums in place, as is needed after writes through a shared mapping.
void refresh_checksums(const fs::path& archive);

}  // namespace tensorgrove::storage
