#include "tensorgrove/storage/journaled_file.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <vector>

namespace tensorgrove::storage {
namespace {

constexpr int64_t kPage = 8192;
constexpr std::array<char, 24> kMagic{"tensorgrove journal v1\n"};

/// The end of a journal. Before it are the pages, and then their offsets.
struct Footer {
  /// The size of the file once the journal is applied.
  int64_t size = 0;
  int64_t start = 0;
  int64_t count = 0;
  std::array<char, 24> magic{};
};

constexpr int64_t kFooter = sizeof(Footer);
constexpr int64_t kRecord = kPage + sizeof(int64_t);

int64_t page_start(int64_t offset) { return offset - (offset % kPage); }
int64_t page_end(int64_t offset) { return page_start(offset + kPage - 1); }

template <class T>
std::span<char> bytes_of(T* items, size_t count) {
  return {reinterpret_cast<char*>(items), count * sizeof(T)};
}

std::optional<Footer> footer_of(const File& file) {
  const int64_t end = file.status().size - kFooter;
  if (end < 0) return std::nullopt;
  Footer footer;
  file.read_into(end, bytes_of(&footer, 1));
  const bool fits = footer.size >= 0 && footer.size <= footer.start && footer.count >= 0 &&
                    footer.count <= end / kRecord && footer.start == end - (footer.count * kRecord);
  return footer.magic == kMagic && fits ? std::optional(footer) : std::nullopt;
}

void overlay(const std::map<int64_t, std::string>& pages, int64_t offset, std::span<char> bytes) {
  const int64_t end = offset + std::ssize(bytes);
  for (auto at = pages.lower_bound(page_start(offset)); at != pages.end() && at->first < end;
       ++at) {
    const int64_t first = std::max(offset, at->first);
    std::copy_n(at->second.data() + (first - at->first), std::min(end, at->first + kPage) - first,
                bytes.data() + (first - offset));
  }
}

}  // namespace

JournaledFile::JournaledFile(File file) : file_(std::move(file)) {
  const std::optional<Footer> footer = footer_of(file_);
  size_ = committed_size_ = footer ? footer->size : file_.status().size;
  if (!footer) return;
  std::vector<int64_t> offsets(footer->count);
  file_.read_into(footer->start + (footer->count * kPage),
                  bytes_of(offsets.data(), offsets.size()));
  Pages& journal = journal_.emplace();
  for (int64_t at = 0; at < footer->count; ++at) {
    if (offsets[at] < 0 || offsets[at] >= size_ || offsets[at] % kPage != 0)
      fail_damaged(file_.path(), "its journal has a page outside the file");
    journal[offsets[at]] = file_.read_at(footer->start + (at * kPage), kPage);
  }
}

bool JournaledFile::has_journal(const File& file) { return footer_of(file).has_value(); }

void JournaledFile::read(int64_t offset, std::span<char> bytes) const {
  std::ranges::fill(file_.read_into(offset, bytes), 0);
  if (journal_) overlay(*journal_, offset, bytes);
  overlay(pages_, offset, bytes);
  std::ranges::fill(bytes.subspan(std::clamp<int64_t>(size_ - offset, 0, std::ssize(bytes))), 0);
}

std::string& JournaledFile::page_at(int64_t start) {
  if (const auto found = pages_.find(start); found != pages_.end()) return found->second;
  std::string page(kPage, '\0');
  read(start, page);
  return pages_[start] = std::move(page);
}

void JournaledFile::write(int64_t offset, Bytes bytes) {
  is_changed_ = true;
  while (!bytes.empty()) {
    if (offset >= page_end(committed_size_) && !journal_ && !error_) {
      try {
        file_.write_at(offset, bytes);
        size_ = std::max(size_, offset + std::ssize(bytes));
        return;
      } catch (const fs::filesystem_error&) {
        error_ = std::current_exception();
      }
    }
    const int64_t start = page_start(offset);
    const int64_t count = std::min(std::ssize(bytes), start + kPage - offset);
    std::copy_n(bytes.begin(), count, page_at(start).data() + (offset - start));
    bytes.remove_prefix(count);
    offset += count;
    size_ = std::max(size_, offset);
  }
}

void JournaledFile::resize(int64_t size) {
  is_changed_ = is_changed_ || size != size_;
  size_ = size;
}

void JournaledFile::check() const {
  if (error_) std::rethrow_exception(error_);
}

void JournaledFile::append_journal() {
  constexpr size_t kMaxChunk = size_t{1} << 20U;
  const int64_t start = std::max({size_, committed_size_, file_.status().size});
  Footer footer{.size = size_, .start = start, .count = std::ssize(pages_), .magic = kMagic};
  std::vector<int64_t> offsets;
  std::string buffer;
  int64_t end = start;
  const auto flush = [&] {
    file_.write_at(std::exchange(end, end + std::ssize(buffer)), buffer);
    buffer.clear();
  };
  for (const auto& [offset, page] : pages_) {
    offsets.push_back(offset);
    buffer += page;
    if (buffer.size() >= kMaxChunk) flush();
  }
  buffer.append(reinterpret_cast<const char*>(offsets.data()), offsets.size() * sizeof(int64_t));
  buffer.append(reinterpret_cast<const char*>(&footer), sizeof footer);
  flush();
}

void JournaledFile::apply(const Pages& pages, int64_t size) const {
  for (const auto& [offset, page] : pages)
    file_.write_at(offset, Bytes(page).substr(0, size - offset));
  file_.resize(size);
}

void JournaledFile::commit() {
  check();
  if (journal_ && file_.is_writable()) {
    apply(*journal_, committed_size_);
    journal_.reset();
  }
  if (!is_changed_) return;
  pages_.erase(pages_.lower_bound(size_), pages_.end());
  if (pages_.empty()) {
    file_.resize(size_);
  } else {
    append_journal();
    journal_ = std::exchange(pages_, {});
  }
  committed_size_ = size_;
  is_changed_ = false;
  try {
    if (journal_) apply(*journal_, size_);
    journal_.reset();
  } catch (const fs::filesystem_error&) {  // NOLINT(bugprone-empty-catch)
    // The journal holds the change, and the next commit tries again.
  }
}

void JournaledFile::abandon() {
  if (!error_) error_ = std::make_exception_ptr(std::runtime_error("this change was abandoned"));
}

void JournaledFile::roll_back() {
  // This only frees disk space, so a failure is harmless: bytes past the end are never read.
  if (!journal_ && file_.is_writable())
    std::ignore = ftruncate(file_.descriptor(), committed_size_);
  pages_.clear();
  size_ = committed_size_;
  is_changed_ = false;
  error_ = nullptr;
}

}  // namespace tensorgrove::storage
