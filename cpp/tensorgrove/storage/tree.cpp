#include "tensorgrove/storage/tree.h"

#include <cstring>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/storage/layout.h"
#include "tensorgrove/storage/records.h"

namespace tensorgrove::storage {

void Tree::fail_missing(const std::string& name) const {
  fail_damaged(path_ / name, "it is missing");
}

bool Folder::has(const std::string& name) const { return status_of(root_ / name).has_value(); }

std::string Folder::read(const std::string& name, int64_t limit) const {
  if (!has(name)) fail_missing(name);
  return File::open(root_ / name).read(limit);
}

Tensor Folder::tensor(const std::string& name, c10::IntArrayRef sizes, at::ScalarType dtype) {
  const int64_t size = byte_count(sizes, dtype);
  try {
    return view_window({Region::open(root_ / name, mode_, size, path() / name)}, sizes, dtype);
  } catch (const fs::filesystem_error& error) {
    if (error.code() == std::errc::no_such_file_or_directory) fail_missing(name);
    throw;
  }
}

Archive::Archive(std::shared_ptr<const Region> region, size_t threads)
    : Tree(region->path()),
      region_(std::move(region)),
      zip_(reading(path(), [&] { return ZipReader(region_->bytes()); })),
      threads_(threads) {
  if (!zip_.entries().contains(kMeta)) fail_damaged(path(), "this archive has no ", kMeta);
}

const ZipReader::Entry& Archive::entry(const std::string& name) const {
  const auto found = zip_.entries().find(name);
  if (found == zip_.entries().end()) fail_missing(name);
  return found->second;
}

std::string Archive::read(const std::string& name, int64_t limit) const {
  if (entry(name).size > limit)
    fail_damaged(path() / name, "it has ", entry(name).size, " bytes, and the limit is ", limit);
  std::string text;
  reading(path() / name, [&] { zip_.extract(entry(name), [&](Bytes bytes) { text += bytes; }); });
  return text;
}

Tensor Archive::inflate(const std::string& name) const {
  return reading(path() / name, [&] {
    Tensor bytes = leaf::allocate(entry(name).size, at::kByte);
    std::byte* next = leaf::mutable_bytes(bytes);
    zip_.extract(entry(name), [&](Bytes part) {
      std::memcpy(next, part.data(), part.size());
      next += part.size();
    });
    return bytes;
  });
}

void Archive::prefetch(const std::string& prefix) {
  if (threads_ < 2 || region_->is_shared()) return;
  std::vector<std::pair<const std::string, Tensor>*> wanted;
  for (const auto& [name, found] : zip_.entries()) {
    if (name.starts_with(prefix) && name.ends_with(kTensorSuffix) && found.size > 0 &&
        found.method != Compression::Stored)
      wanted.push_back(&*inflated_.try_emplace(name).first);
  }
  language().blocking([&] {
    in_parallel(wanted.size(), threads_,
                [&](size_t at) { wanted[at]->second = inflate(wanted[at]->first); });
  });
}

Tensor Archive::tensor(const std::string& name, c10::IntArrayRef sizes, at::ScalarType dtype) {
  const ZipReader::Entry& found = entry(name);
  const int64_t size = byte_count(sizes, dtype);
  // A surplus is harmless where it is only mapped. Compressed, it would take memory and time.
  if (found.size < size || (found.size > size && found.method != Compression::Stored))
    fail_damaged(path() / name, "it has ", found.size, " bytes, but its tensor needs ", size);
  if (found.method == Compression::Stored)
    return view_or_copy({region_, found.offset, Window::Kind::Entry}, sizes, dtype);
  if (region_->is_shared())
    fail_damaged(path() / name, "it is compressed, and so cannot be written in place");
  Tensor bytes = std::move(inflated_[name]);
  if (!bytes.defined()) language().blocking([&] { bytes = inflate(name); });
  return leaf::over(bytes.storage(), 0, sizes, dtype);
}

}  // namespace tensorgrove::storage
