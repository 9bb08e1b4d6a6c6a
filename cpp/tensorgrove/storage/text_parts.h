#pragma once

#include "tensorgrove/storage/folder_format.h"

/// Large non-tensor data in a folder, changed without rewriting it. Its file is kept under another
/// name, and each change is a further file of positions and values: see docs/formats.md. A part
/// never changes, and a name is not used twice, so any parts that one `meta.json` lists fit.
namespace tensorgrove::storage {

/// The format version of an entry in parts. tensordict and our first release refuse it.
inline constexpr int64_t kPartsVersion = 2;

/// Objects for the cells at flat positions. A later one for the same cell wins.
struct TextChange {
  std::vector<int64_t> positions;
  std::vector<Object> items;
};

/// `read_meta`, but a long list of non-tensor values is left unread, and given as empty.
Json read_outline(const Tree& tree, const std::string& prefix);

/// What the metadata says of a large stack of non-tensor values.
class TextParts {
 public:
  /// Whether `meta` is that of an entry in parts.
  static bool are_in(const Json& meta) { return !meta.get("_parts").is_null(); }
  /// From such metadata.
  TextParts(const Json& meta, std::string prefix);
  /// Nothing for other data, or a stack so small that rewriting it costs no more than a change.
  static std::optional<TextParts> of_large(const Folder& folder, const std::string& prefix);

  const c10::DimVector& sizes() const { return sizes_; }
  /// The numbers of the first and the last part, which grow with time. Zero for a single file.
  int64_t first() const { return parts_.empty() ? 0 : parts_.front().number; }
  int64_t last() const { return parts_.empty() ? 0 : parts_.back().number; }
  /// The names that the parts' files may have.
  std::vector<std::string> files() const;

  TensorDict read(Tree& tree, bool allow_pickle) const;
  /// The changes in the parts after the one numbered `known`, in order.
  TextChange changes_after(int64_t known, Tree& tree, bool allow_pickle) const;

  /// Whether the changes stay fewer than half of the cells. Past that, write the entry whole.
  bool has_room_for(size_t count) const;
  /// Makes the stack `rows` longer. `stage` must then give the new cells their values.
  void grow(int64_t rows) { sizes_[0] += rows; }
  /// Puts the parts, with `change` as the last, in the folder `staged`, and returns the metadata.
  /// Sets `allow_pickle` if it writes a pickle.
  Json stage(TextChange change, Folder& folder, const fs::path& staged, bool& allow_pickle);

 private:
  struct Part {
    int64_t number;
    /// How many cells it sets. Zero for the first, which has the values that were saved.
    int64_t count;
  };

  TextParts(c10::DimVector sizes, std::string prefix)
      : sizes_(std::move(sizes)), prefix_(std::move(prefix)) {}

  c10::DimVector sizes_;
  std::string prefix_;
  std::vector<Part> parts_;
};

/// Asks `join_text_parts` to look at the entry in `folder`, which this process may leave in parts.
void note_text_parts(const fs::path& folder, bool allow_pickle);
/// Rewrites each noted entry that is in parts as one file, which tensordict can read. Python calls
/// it at exit. An entry that cannot be rewritten stays as it is.
void join_text_parts();

}  // namespace tensorgrove::storage
