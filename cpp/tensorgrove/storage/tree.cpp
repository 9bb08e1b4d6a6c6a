#include "tensorgrove/storage/tree.h"

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/storage/folder_format.h"
#include "tensorgrove/storage/json_schema.h"

namespace tensorgrove::storage {

void Tree::fail_missing(const std::string& name) const {
  fail_damaged(path_ / name, "it is missing");
}

Folder::Folder(const fs::path& path, MapMode mode, const fs::path& staged)
    : Tree(path), mode_(mode), folders_{{"", staged.empty() ? current_version(path) : staged}} {}

const fs::path& Folder::folder(const std::string& prefix) const {
  if (const auto found = folders_.find(prefix); found != folders_.end()) return found->second;
  const fs::path own = file(prefix.substr(0, prefix.size() - 1));
  const fs::path& now = folders_[prefix] = current_version(own);
  if (now != own) unfinished_.push_back(prefix);
  return now;
}

fs::path Folder::file(const std::string& name) const {
  const size_t start = name.rfind('/') + 1;
  return folder(name.substr(0, start)) / name.substr(start);
}

bool Folder::has(const std::string& name) const { return status_of(file(name)).has_value(); }

std::string Folder::read(const std::string& name, int64_t limit) const {
  std::optional<FileStatus>& status = read_[name];
  if (!has(name)) fail_missing(name);
  const File opened = File::open(file(name));
  if (!status) status = opened.status();
  return opened.read(limit);
}

bool Folder::is_unchanged() const {
  const Folder now(path(), mode_);
  return std::ranges::all_of(read_, [&](const auto& was) {
    const fs::path place = now.file(was.first);
    return place == file(was.first) && status_of(place) == was.second;
  });
}

std::optional<FileStatus> Folder::take_status(const std::string& name) {
  const auto found = read_.extract(name);
  return found ? found.mapped() : status_of(file(name));
}

Tensor Folder::tensor(const std::string& name, c10::IntArrayRef sizes, at::ScalarType dtype) {
  const int64_t size = byte_count(sizes, dtype);
  try {
    return view_window({Region::open(file(name), mode_, size, path() / name)}, sizes, dtype);
  } catch (const fs::filesystem_error& error) {
    if (error.code() == std::errc::no_such_file_or_directory) fail_missing(name);
    throw;
  }
}

fs::path current_file(const fs::path& path) {
  return Folder(path.root_path(), MapMode::Private).file(path.relative_path());
}

TensorDict read_one_version(const fs::path& path, MapMode mode,
                            c10::function_ref<TensorDict(Folder&)> read) {
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    Folder folder(path, mode);
    try {
      TensorDict td = read(folder);
      if (folder.is_unchanged()) return td;
    } catch (const std::runtime_error&) {
      if (folder.is_unchanged()) throw;
    }
  }
  fail_damaged(path, "it is being saved again and again");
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
    auto* next = static_cast<char*>(bytes.mutable_data_ptr());
    zip_.extract(entry(name), [&](Bytes part) { next = std::ranges::copy(part, next).out; });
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
  codec().blocking([&] {
    in_parallel(wanted.size(), threads_,
                [&](size_t at) { wanted[at]->second = inflate(wanted[at]->first); });
  });
}

Tensor Archive::tensor(const std::string& name, c10::IntArrayRef sizes, at::ScalarType dtype) {
  const ZipReader::Entry& found = entry(name);
  const int64_t size = byte_count(sizes, dtype);
  // Extra bytes are harmless if they are only mapped, but decompressing them costs memory and time.
  if (found.size < size || (found.size > size && found.method != Compression::Stored))
    fail_damaged(path() / name, "it has ", found.size, " bytes, but its tensor needs ", size);
  if (found.method == Compression::Stored)
    return view_or_copy({region_, found.offset, Window::Kind::Entry}, sizes, dtype);
  if (region_->is_shared())
    fail_damaged(path() / name, "it is compressed, and so cannot be written in place");
  Tensor bytes = std::move(inflated_[name]);
  if (!bytes.defined()) codec().blocking([&] { bytes = inflate(name); });
  return leaf::over(bytes.storage(), 0, sizes, dtype);
}

}  // namespace tensorgrove::storage
