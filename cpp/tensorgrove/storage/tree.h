#pragma once

#include "tensorgrove/storage/staging.h"
#include "tensorgrove/storage/zip.h"

namespace tensorgrove::storage {

/// The files of a saved container, by their relative names: a folder, or an archive.
class Tree {
 public:
  explicit Tree(fs::path path) : path_(std::move(path)) {}
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;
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
  /// `path` must be absolute.
  Folder(const fs::path& path, MapMode mode)
      : Tree(path), root_(current_version(path)), mode_(mode) {}

  /// Where the files are now.
  const fs::path& root() const { return root_; }
  bool has(const std::string& name) const override;
  std::string read(const std::string& name, int64_t limit) const override;
  Tensor tensor(const std::string& name, c10::IntArrayRef sizes, at::ScalarType dtype) override;

 private:
  fs::path root_;
  MapMode mode_;
};

class Archive final : public Tree {
 public:
  /// Throws unless the file is a ZIP archive of a container.
  explicit Archive(std::shared_ptr<const Region> region, size_t threads = 0);

  const ZipReader& zip() const { return zip_; }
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
