#include "tensorgrove/storage/mapped_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "tensorgrove/leaf/overlap.h"
#include "tensorgrove/leaf/write_check.h"
#include "tensorgrove/storage/folder_format.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/lease.h"
#include "tensorgrove/storage/text_backing.h"

namespace tensorgrove::storage {
namespace {

/// Whether another save has replaced the region's file. A file that was only moved or removed does
/// not count, since its mapping is still the memory that its users share.
bool is_replaced(const Region& region) {
  if (region.is_current()) return false;
  const fs::path file = current_file(region.path());
  if (const std::optional<FileStatus> status = status_of(file))
    return !status->is_same_file(region.status()) && !region.is_current();
  fs::path folder = file.parent_path();
  while (!status_of(folder)) folder = folder.parent_path();
  return status_of(folder / kMeta) && !region.is_current();
}

void check_mapped(leaf::WriteCheck& check, const Trail& trail, const Tensor& target) {
  const Window* window = window_of(target);
  if (window == nullptr) return;
  const Region& region = *window->region;
  const auto subject = [&] {
    return trail.path().empty() ? c10::str(check.op, ": the tensor")
                                : c10::str(check.op, ": entry ", trail);
  };
  if (region.mode() == MapMode::Guarded && check.kind == leaf::WriteCheck::Kind::Store)
    fail_guarded(subject(), region.path());
  if (!region.is_shared() || region.anonymous_file()) return;
  if (check.now == 0) check.now = lease_clock();
  if (check.now < region.lease_end.load(std::memory_order_relaxed)) return;
  if (is_replaced(region))
    fail(ErrorKind::Runtime, subject(), " is mapped from ", region.path().native(),
         ", which was saved again, so this write would be lost. Load it again.");
  region.lease_end.store(check.now + kLease, std::memory_order_relaxed);
}

/// Whether no page in that range was copied on write. False if the system cannot tell.
bool has_file_pages(const char* begin, const char* end) {
  const int descriptor = ::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const File pages = File::adopt(descriptor);
  constexpr uint64_t kPresent = uint64_t{1} << 63U;
  constexpr uint64_t kSwapped = uint64_t{1} << 62U;
  constexpr uint64_t kOfFile = uint64_t{1} << 61U;
  constexpr int64_t kPagesAtOnce = 1U << 16U;
  const int64_t size = getpagesize();
  const int64_t past = (reinterpret_cast<intptr_t>(end) + size - 1) / size;
  for (int64_t page = reinterpret_cast<intptr_t>(begin) / size; page < past; page += kPagesAtOnce) {
    const std::string words = pages.read_at(page * 8, std::min(past - page, kPagesAtOnce) * 8);
    for (size_t at = 0; at < words.size(); at += 8) {
      uint64_t word = 0;
      std::memcpy(&word, &words[at], 8);
      if ((word & (kPresent | kSwapped)) != 0 && (word & kOfFile) == 0) return false;
    }
  }
  return true;
}

bool has_same_form(const fs::path& path, int64_t size, at::ScalarType dtype,
                   c10::IntArrayRef sizes) {
  const Json record = list_tree(Folder(path.parent_path(), MapMode::Private))[path.filename()];
  if (stated_bytes(record) != size || dtype_from(record.at("dtype")) != dtype) return false;
  const c10::DimVector stored = sizes_from(record.at("shape"));
  const c10::IntArrayRef row = c10::IntArrayRef(stored).slice(stored.empty() ? 0 : 1);
  return row.size() <= sizes.size() && sizes.slice(sizes.size() - row.size()) == row;
}

}  // namespace

bool is_in_its_file(const Tensor& tensor) {
  const Window* window = window_of(tensor);
  if (window == nullptr || !window->region->is_current()) return false;
  if (window->region->is_shared() || tensor.numel() == 0) return true;
  const char* begin = window->region->data() + window->offset;
  if (tensor.is_nested()) return has_file_pages(begin, begin + tensor.storage().nbytes());
  const leaf::Span span = leaf::span_of(tensor);
  begin += tensor.storage_offset() * tensor.element_size();
  return has_file_pages(begin, begin + (span.end - span.begin));
}

bool is_tied_to_file(const Tensor& tensor) {
  const Window* window = leaf::WriteCheck::has_own_memory(tensor) ? nullptr : window_of(tensor);
  return window != nullptr && !window->region->path().empty() &&
         window->region->mode() != MapMode::Private;
}

Tensor reopen(const fs::path& path, const FileReference& where, at::ScalarType dtype,
              c10::IntArrayRef sizes) {
  const bool is_entry = where.kind == Window::Kind::Entry;
  const auto region =
      Region::open(path, where.mode, is_entry ? std::nullopt : std::optional(where.size));
  if (where.identity && identity_of(path) != *where.identity &&
      (is_entry || !has_same_form(path, where.size, dtype, sizes)))
    fail_damaged(path, "it has been replaced by other data since the tensor was pickled");
  return view_window({region, where.offset, where.kind}, where.size, at::kByte);
}

}  // namespace tensorgrove::storage

void (*tensorgrove::leaf::WriteCheck::check_mapped)(WriteCheck&, const Trail&,
                                                    const Tensor&) = storage::check_mapped;
