#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/storage/staging.h"
#include "tensorgrove/storage/zip.h"

namespace tensorgrove::storage {

/// The files of a saved container, by their relative names: a folder, or an archive.
class Tree {
 public:
  explicit Tree(fs::path path) : path_(std::move(path)) {}
  virtual ~Tree() = default;

  const fs::path& path() const { return path_; }
  virtual bool has(const std::string& name) const = 0;
  virtual std::string read(const std::string& name, int64_t limit) const = 0;
  /// Throws if the file is missing or too short.
  virtual Tensor tensor(const std::string& name, c10::IntArrayRef sizes, at::ScalarType dtype) = 0;

 protected:
  [[noreturn]] void fail_missing(const std::string& name) const;

 private:
  fs::path path_;
};

class Folder final : public Tree {
 public:
  /// `path` must be absolute. With `staged`, files are read from there, but named as if in `path`.
  Folder(const fs::path& path, MapMode mode, const fs::path& staged = {});

  /// Where to read a file: at its own path, or in the committed version of an unfinished save.
  fs::path file(const std::string& name) const;
  bool has(const std::string& name) const override;
  std::string read(const std::string& name, int64_t limit) const override;
  Tensor tensor(const std::string& name, c10::IntArrayRef sizes, at::ScalarType dtype) override;

  /// Whether no file that `read` returned has been replaced since.
  bool is_unchanged() const;
  /// The status that a file had when it was read. `is_unchanged` then leaves it out.
  std::optional<FileStatus> take_status(const std::string& name);
  /// The folders met so far that hold an unfinished save, parents first.
  const std::vector<std::string>& unfinished() const { return unfinished_; }

 private:
  const fs::path& folder(const std::string& prefix) const;

  MapMode mode_;
  mutable std::map<std::string, fs::path> folders_;
  mutable std::vector<std::string> unfinished_;
  mutable std::map<std::string, std::optional<FileStatus>> read_;
};

/// Like `Folder::file`, for any absolute path.
fs::path current_file(const fs::path& path);

/// Calls `read` on the folder, and retries if a save changed the folder meanwhile.
TensorDict read_one_version(const fs::path& path, MapMode mode,
                            c10::function_ref<TensorDict(Folder&)> read);

class Archive final : public Tree {
 public:
  /// Throws unless the file is a ZIP archive of a container.
  explicit Archive(std::shared_ptr<const Region> region, size_t threads = 0);

  const ZipReader& zip() const { return zip_; }
  const Region& region() const { return *region_; }
  bool has(const std::string& name) const override { return zip_.entries().contains(name); }
  std::string read(const std::string& name, int64_t limit) const override;
  Tensor tensor(const std::string& name, c10::IntArrayRef sizes, at::ScalarType dtype) override;
  /// Decompresses, on all threads, the tensors whose names start with `prefix`.
  void prefetch(const std::string& prefix);

 private:
  const ZipReader::Entry& entry(const std::string& name) const;
  Tensor inflate(const std::string& name) const;

  std::shared_ptr<const Region> region_;
  ZipReader zip_;
  size_t threads_;
  std::map<std::string, Tensor> inflated_;
};

}  // namespace tensorgrove::storage
