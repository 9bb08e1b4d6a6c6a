#pragma once

#include <exception>
#include <map>
#include <span>

#include "tensorgrove/storage/files.h"

namespace tensorgrove::storage {

/// A file whose writes take effect all together or not at all, for a library that cannot recover
/// from a failed write. It allows for one writer at a time.
///
/// Writes past the end go straight to the file. Changed pages wait in memory, until a commit
/// appends them as a journal, copies them into place and truncates the journal. A file that still
/// ends in a journal reads as if it were applied. Nothing is synced, so this survives a kill but
/// not a loss of power.
class JournaledFile {
 public:
  explicit JournaledFile(File file);

  /// Whether `file` ends in a journal.
  static bool has_journal(const File& file);

  const File& file() const { return file_; }
  int64_t size() const { return size_; }
  /// Fills `bytes`, with zeros past the end.
  void read(int64_t offset, std::span<char> bytes) const;
  /// Data that cannot be written stays in memory, and `check` or `commit` throws the error later.
  void write(int64_t offset, Bytes bytes);
  void resize(int64_t size);

  /// Throws the error of a write since the last commit, if there was one.
  void check() const;
  /// If it throws, the file has its old content, and only `roll_back` may follow.
  void commit();
  /// Keeps further writes in memory and makes `commit` fail, until `roll_back`.
  void abandon();
  /// Forgets all writes since the last commit.
  void roll_back();

 private:
  /// Page contents by file offset.
  using Pages = std::map<int64_t, std::string>;

  std::string& page_at(int64_t start);
  void append_journal();
  void apply(const Pages& pages, int64_t size) const;

  File file_;
  int64_t size_ = 0;
  int64_t committed_size_ = 0;
  Pages pages_;
  /// The pages of a committed journal that has not been applied yet.
  std::optional<Pages> journal_;
  bool is_changed_ = false;
  std::exception_ptr error_;
};

}  // namespace tensorgrove::storage
