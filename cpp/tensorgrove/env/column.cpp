#include "tensorgrove/env/column.h"

#include <c10/util/Load.h>

#include <algorithm>
#include <cstring>

#include "tensorgrove/env/trajectory_memory.h"
#include "tensorgrove/leaf/view.h"

namespace tensorgrove {

namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kTileSteps = 32;

/// Copies the bytes that are not zero to places `stride` apart.
void scatter_set(std::byte* to, const std::byte* from, int64_t count, int64_t stride) {
  for (int64_t start = 0; start < count; start += 8) {
    if (start + 8 <= count && c10::load<uint64_t>(from + start) == 0) continue;
    for (int64_t at = start; at < std::min(start + 8, count); ++at) {
      if (from[at] != std::byte{0}) to[at * stride] = from[at];
    }
  }
}

}  // namespace

Column::Column(const Tensor& first, size_t time_dim, Duration duration)
    : sizes_(first.sizes()), dtype_(first.scalar_type()), time_dim_(time_dim), duration_(duration) {
  TORCH_CHECK(time_dim <= sizes_.size(), "the tensor was resized and lost batch dimensions");
  rows_ = c10::multiply_integers(sizes().slice(0, time_dim));
  run_ = c10::multiply_integers(sizes().slice(time_dim)) * first.element_size();
  constexpr int64_t kFewestTiledRows = 32;
  constexpr int64_t kLargestTiledStep = int64_t{256} * 1024;
  if (rows_ < kFewestTiledRows || duration.max_steps < kTileSteps) return;
  is_sparse_ = dtype_ == at::kBool && run_ == 1;
  if (!is_sparse_ && run_ > 0 && run_ < kCacheLine && rows_ * run_ <= kLargestTiledStep) {
    // The extra line keeps the steps of one row from competing for one set of the cache.
    tile_stride_ = (rows_ * run_) + kCacheLine;
    tile_.resize(kTileSteps * tile_stride_);
  }
}

void Column::flush_tile() {
  for (int64_t row = 0; row < rows_ && tiled_ > 0; ++row) {
    // The rows lie too far apart for the processor to fetch them ahead by itself.
    constexpr int64_t kRowsAhead = 4;
    for (int64_t at = 0; at <= tiled_ * run_ && row + kRowsAhead < rows_; at += kCacheLine)
      __builtin_prefetch(cursor_ + ((row + kRowsAhead) * capacity_ * run_) + at, 1);
    leaf::copy_rows(
        cursor_ + (row * capacity_ * run_), tile_.data() + (row * run_),
        {.count = tiled_, .size = run_, .to_stride = run_, .from_stride = tile_stride_});
  }
  cursor_ += std::exchange(tiled_, 0) * run_;
}

void Column::open_chunk() {
  // `max_steps` may be far more than will ever run, so the size of a chunk is capped.
  constexpr int64_t kLargestChunk = int64_t{1024} * 1024 * 1024;
  constexpr int64_t kFewestSteps = 64;
  const int64_t wanted = duration_.is_known ? duration_.max_steps : std::max(kFewestSteps, steps_);
  capacity_ = std::max<int64_t>(1, std::min({wanted, duration_.max_steps - steps_,
                                             kLargestChunk / std::max<int64_t>(rows_ * run_, 1)}));
  c10::DimVector sizes = sizes_;
  sizes.insert(sizes.begin() + time_dim_, capacity_);
  // Chunks that are to be joined must be freed as that goes on, and not kept for reuse.
  chunk_ = duration_.is_known ? allocate_trajectory(sizes, dtype_) : leaf::allocate(sizes, dtype_);
  cursor_ = leaf::mutable_bytes(chunk_);
  if (is_sparse_) std::memset(cursor_, 0, chunk_.nbytes());
}

void Column::close_chunk(const leaf::Router& router) {
  if (!chunk_.defined()) return;
  flush_tile();
  if (filled_ < capacity_) {
    leaf::BatchView used(chunk_.sym_sizes().slice(0, time_dim_ + 1));
    used.keep(0, time_dim_ + 1);
    used.dims.back().size = filled_;
    used.dims.back().sliced = true;
    chunk_ = leaf::view(router, chunk_, used);
  }
  pieces_.push_back(std::exchange(chunk_, {}));
  capacity_ = filled_ = 0;
}

void Column::stack_kept(const leaf::Router& router) {
  if (!kept_.empty())
    pieces_.push_back(
        leaf::join(router, std::exchange(kept_, {}), time_dim_, leaf::Joining::Stack));
}

void Column::append_bytes(const std::byte* step) {
  if (filled_ == capacity_) {
    close_chunk(leaf::Router());
    open_chunk();
  }
  if (is_sparse_) {
    scatter_set(cursor_++, step, rows_, capacity_);
  } else if (tile_.empty()) {
    leaf::copy_rows(
        cursor_, step,
        {.count = rows_, .size = run_, .to_stride = capacity_ * run_, .from_stride = run_});
    cursor_ += rows_ > 0 ? run_ : 0;
  } else {
    std::copy_n(step, rows_ * run_, tile_.data() + (tiled_ * tile_stride_));
    if (++tiled_ == kTileSteps) flush_tile();
  }
  ++filled_;
  ++steps_;
}

void Column::append(const leaf::Router& router, const Tensor& tensor, bool is_copy) {
  keeps_ = keeps_ || !router.direct(tensor) || tensor.scalar_type() != dtype_;
  if (!keeps_) return append_bytes(leaf::bytes(*tensor.expect_contiguous()));
  constexpr size_t kMostKept = 1024;
  close_chunk(router);
  kept_.push_back(is_copy ? tensor : leaf::clone(router, tensor));
  if (kept_.size() == kMostKept) stack_kept(router);
  ++steps_;
}

Tensor Column::finish() {
  const leaf::Router router;
  const bool has_spare_room = filled_ < capacity_;
  close_chunk(router);
  stack_kept(router);
  const std::vector<Tensor> pieces = std::exchange(pieces_, {});
  if (pieces.size() == 1 && !has_spare_room) return pieces.front();
  return leaf::join(router, pieces, time_dim_, leaf::Joining::Cat);
}

}  // namespace tensorgrove
