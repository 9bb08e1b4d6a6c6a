#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <atomic>
#include <iosfwd>
#include <string>
#include <string_view>
#include <utility>

namespace tensorgrove {

/// The most parts that a nested key may have, and so the deepest that containers nest.
inline constexpr size_t kMaxDepth = 100;

/// The name of an entry. Keys are interned: equal texts share one record, so keys compare by
/// address. A record is freed with its last key, except for the first few thousand short ones: a
/// program's usual keys are never freed, so copying them needs no atomic counting.
class Key {
 public:
  Key(std::string_view text);
  Key(const char* text) : Key(std::string_view(text)) {}
  Key(const std::string& text) : Key(std::string_view(text)) {}
  Key(const Key& other) : record_(other.record_) {
    if (!record_->is_permanent) record_->count.fetch_add(1, std::memory_order_relaxed);
  }
  Key(Key&& other) noexcept : record_(std::exchange(other.record_, nullptr)) {}
  Key& operator=(Key other) noexcept {
    std::swap(record_, other.record_);
    return *this;
  }
  ~Key() {
    if (record_ != nullptr && !record_->is_permanent) release();
  }

  const std::string& text() const { return record_->text; }
  const void* id() const { return record_; }
  bool operator==(const Key&) const = default;

  /// How many distinct keys are alive in the process, not counting the permanent ones.
  static size_t live_count();

 private:
  struct Record {
    std::atomic<size_t> count;
    bool is_permanent;
    std::string text;
  };
  struct Table;
  static Table& table();
  void release() noexcept;

  Record* record_;
};

/// Fibonacci hashing: the high bits of the result make a good index into a hash table.
inline uint64_t mixed(uint64_t bits) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return bits * kGoldenRatio;
}

using PathRef = c10::ArrayRef<Key>;

/// A nested key, outermost part first: `"reward"` or `{"next", "reward"}`.
class Path : public c10::SmallVector<Key, 3> {
 public:
  Path() = default;
  Path(const char* text) { emplace_back(text); }
  Path(const std::string& text) { emplace_back(text); }
  Path(Key key) { push_back(std::move(key)); }
  Path(std::initializer_list<Key> parts) : SmallVector(parts) {}
  explicit Path(PathRef parts) : SmallVector(parts.begin(), parts.end()) {}

  /// This path followed by `rest`.
  Path operator/(PathRef rest) const;
  /// All parts but the last.
  PathRef parent() const { return PathRef(*this).slice(0, size() - 1); }
  std::string join(std::string_view separator) const;
};

/// Whether `path` is `prefix` or lies below it.
inline bool is_under(PathRef path, PathRef prefix) {
  return path.size() >= prefix.size() && path.slice(0, prefix.size()) == prefix;
}

/// Prints `"a"` or `("a", "b")`.
std::ostream& operator<<(std::ostream& out, const Path& path);

/// The key at which a recursive walk is, as a linked list on the call stack. It costs nothing until
/// an error needs the full key. Going deeper than kMaxDepth throws, so no walk overflows the stack.
class Trail {
 public:
  Trail() = default;
  Trail(const Trail& parent, const Key& key)
      : parent_(&parent), key_(&key), depth_(parent.depth_ + 1) {
    if (depth_ > kMaxDepth) too_deep();
  }
  Trail(const Trail& parent, Key&& key) = delete;

  const Key& key() const { return *key_; }
  const Trail& parent() const { return *parent_; }
  size_t depth() const { return depth_; }
  Path path() const;
  [[noreturn]] void too_deep() const;

 private:
  const Trail* parent_ = nullptr;
  const Key* key_ = nullptr;
  size_t depth_ = 0;
};

std::ostream& operator<<(std::ostream& out, const Trail& trail);

/// A hint for a "not found" error: the nearest of `candidates` if one is close, else a few of them.
std::string suggest(const Key& wanted, c10::ArrayRef<Key> candidates);

}  // namespace tensorgrove
