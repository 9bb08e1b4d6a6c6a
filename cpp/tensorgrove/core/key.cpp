#include "tensorgrove/core/key.h"

#include <algorithm>
#include <iomanip>
#include <memory>
#include <mutex>
#include <numeric>
#include <sstream>
#include <unordered_map>

#include "tensorgrove/core/error.h"

namespace tensorgrove {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  // The cost is quadratic, and typos in very long keys are not worth it.
  constexpr size_t kLongest = 256;
  if (std::max(a.size(), b.size()) > kLongest) return kLongest;
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

struct Key::Table {
  std::mutex mutex;
  std::unordered_map<std::string_view, std::unique_ptr<Record>> records;
  size_t permanent = 0;
};

Key::Table& Key::table() {
  // Never destroyed: keys in other static objects may outlive it.
  static auto* table = new Table;
  return *table;
}

Key::Key(std::string_view text) {
  Table& keys = table();
  const std::scoped_lock lock(keys.mutex);
  if (auto found = keys.records.find(text); found != keys.records.end()) {
    record_ = found->second.get();
    record_->count.fetch_add(1, std::memory_order_relaxed);
    return;
  }
  auto record = std::make_unique<Record>();
  constexpr size_t kMostPermanent = 4096;
  constexpr size_t kLongestPermanent = 128;
  record->is_permanent = keys.permanent < kMostPermanent && text.size() <= kLongestPermanent;
  if (record->is_permanent) ++keys.permanent;
  record->count = 1;
  record->text = text;
  record_ = record.get();
  keys.records.emplace(record_->text, std::move(record));
}

void Key::release() noexcept {
  size_t count = record_->count.load(std::memory_order_relaxed);
  while (count > 1) {
    if (record_->count.compare_exchange_weak(count, count - 1, std::memory_order_acq_rel)) return;
  }
  // The last reference is dropped under the lock, so a lookup cannot revive a dying record.
  Table& keys = table();
  const std::scoped_lock lock(keys.mutex);
  if (record_->count.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    keys.records.erase(keys.records.find(record_->text));
  }
}

size_t Key::live_count() {
  const std::scoped_lock lock(table().mutex);
  return table().records.size() - table().permanent;
}

Path Path::operator/(PathRef rest) const {
  Path joined = *this;
  joined.append(rest.begin(), rest.end());
  return joined;
}

std::string Path::join(std::string_view separator) const {
  std::string text;
  for (size_t i = 0; i < size(); ++i) {
    if (i > 0) text += separator;
    text += (*this)[i].text();
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, const Path& path) {
  if (path.size() == 1) return out << std::quoted(path[0].text());
  out << '(';
  for (size_t i = 0; i < path.size(); ++i)
    out << (i > 0 ? ", " : "") << std::quoted(path[i].text());
  return out << ')';
}

Path Trail::path() const {
  Path path;
  for (const Trail* at = this; at->parent_ != nullptr; at = at->parent_) path.push_back(*at->key_);
  std::ranges::reverse(path);
  return path;
}

void Trail::too_deep() const {
  fail(ErrorKind::Value, "the entries under ", Path(path().front()),
       " nest deeper than the limit of ", kMaxDepth, " levels, or contain themselves");
}

std::ostream& operator<<(std::ostream& out, const Trail& trail) { return out << trail.path(); }

std::string suggest(const Key& wanted, c10::ArrayRef<Key> candidates) {
  if (candidates.empty()) return "There are no entries.";
  const std::string& text = wanted.text();
  size_t best = std::clamp<size_t>((text.size() + 2) / 3, 1, 4) + 1;
  const Key* nearest = nullptr;
  for (const Key& candidate : candidates) {
    const size_t distance = edit_distance(text, candidate.text());
    if (distance < best && distance < text.size()) {
      best = distance;
      nearest = &candidate;
    }
  }
  if (nearest != nullptr) return c10::str("Did you mean ", Path(*nearest), "?");

  constexpr size_t kMostListed = 12;
  std::ostringstream out;
  out << "The entries there are ";
  for (size_t i = 0; i < std::min(candidates.size(), kMostListed); ++i) {
    out << (i > 0 ? ", " : "") << Path(candidates[i]);
  }
  if (candidates.size() > kMostListed) out << " and " << candidates.size() - kMostListed << " more";
  out << '.';
  return out.str();
}

}  // namespace tensorgrove
