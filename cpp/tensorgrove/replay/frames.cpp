#include "tensorgrove/replay/frames.h"

#include <cstring>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/replay/pages.h"

namespace tensorgrove::replay {

FramePool::FramePool(StackedFrames stack) : stack_(std::move(stack)) {
  if (stack_.key.empty() || stack_.count < 1 || stack_.dim >= 0 || stack_.dim < -64) {
    fail(ErrorKind::Value,
         "StackedFrames: it needs a key, a positive N and a negative dim, got N=", stack_.count,
         " and dim=", stack_.dim);
  }
}

void FramePool::pack(const char* op, const TensorDict& steps, int64_t rows, int64_t capacity,
                     const Reserve& reserve) {
  for (const Path& key : now_and_next(stack_.key)) {
    if (!steps.contains(key)) continue;
    const Tensor stacks = steps.tensor(key, op);
    const TensorDict parent = key.size() > 1 ? steps.child(Path(key.parent())) : steps;
    const auto lead = static_cast<int64_t>(parent.dim());
    if (stacks.dim() + stack_.dim < lead || stacks.numel() == 0 ||
        stacks.size(stack_.dim) % stack_.count != 0) {
      fail(ErrorKind::Value, op, ": entry ", key, " has shape ", stacks.sizes(), ", which is not ",
           stack_.count, " frames along dimension ", stack_.dim);
    }
    const Tensor frames =
        readable(op, stacks.unflatten(stack_.dim, {stack_.count, -1}).movedim(stack_.dim - 1, lead),
                 stacks.scalar_type());
    const Array<int64_t> slots(frames.sizes().slice(0, lead + 1));
    const c10::IntArrayRef frame = frames.sizes().slice(lead + 1);
    if (!frames_.defined()) {
      // Room for stacks that share nothing: now and next, in the ring and on their way into it.
      const SymInt most = numel(Shape{4, capacity, std::ssize(slots.items) / rows});
      frames_ = reserve(pinned(concat({most}, to_shape(frame))), frames.scalar_type());
    }
    if (frame != frames_.sizes().slice(1) || frames.dtype() != frames_.dtype()) {
      fail(ErrorKind::Value, op, ": entry ", key, " has ", dtype_name(frames.scalar_type()),
           " frames of shape ", frame, ", but the stored ones are ",
           dtype_name(frames_.scalar_type()), " of shape ", frames_.sizes().slice(1));
    }
    const size_t size = frames.nbytes() / slots.items.size();
    const auto* next = static_cast<const char*>(frames.const_data_ptr());
    for (int64_t& slot : slots.items) slot = store({std::exchange(next, next + size), size});
    parent->put(key.back(), slots.tensor);
  }
}

int64_t FramePool::store(std::string_view frame) {
  auto* const start = static_cast<char*>(frames_.mutable_data_ptr());
  const size_t hash = std::hash<std::string_view>()(frame);
  if (const auto found = by_hash_.find(hash);
      found != by_hash_.end() &&
      frame == std::string_view(start + (found->second * frame.size()), frame.size())) {
    ++uses_[found->second];
    return found->second;
  }
  if (free_.empty()) {
    if (std::ssize(uses_) == frames_.size(0))
      fail(ErrorKind::Value, "entry ", stack_.key, " has more frames a row than the stored rows");
    claim_disk_space(frames_, std::ssize(uses_), std::ssize(uses_) + 1);
    free_.push_back(std::ssize(uses_));
    uses_.push_back(0);
    hashes_.push_back(0);
  }
  const int64_t slot = free_.back();
  free_.pop_back();
  std::memcpy(start + (slot * frame.size()), frame.data(), frame.size());
  uses_[slot] = 1;
  hashes_[slot] = hash;
  by_hash_[hash] = slot;
  return slot;
}

std::vector<int64_t> FramePool::slots_at(const Ring& ring, const Tensor& positions) const {
  std::vector<int64_t> slots;
  for (const Path& key : now_and_next(stack_.key)) {
    if (positions.numel() == 0 || !ring.data.contains(key)) continue;
    const Tensor taken = readable("add", take_rows(ring, ring.data[key], positions), at::kLong);
    const std::span<const int64_t> items = items_of<int64_t>(taken);
    slots.insert(slots.end(), items.begin(), items.end());
  }
  return slots;
}

void FramePool::release(std::span<const int64_t> slots) {
  for (const int64_t slot : slots) {
    if (--uses_.at(slot) > 0) continue;
    const auto found = by_hash_.find(hashes_[slot]);
    if (found != by_hash_.end() && found->second == slot) by_hash_.erase(found);
    free_.push_back(slot);
  }
}

void FramePool::recount(const Ring& ring) {
  if (!ring.data.defined()) {
    *this = FramePool(stack_);
    return;
  }
  std::ranges::fill(uses_, 0);
  for (const int64_t slot : slots_at(ring, ring.positions(0, ring.filled))) ++uses_.at(slot);
  std::erase_if(by_hash_, [&](const auto& entry) { return uses_[entry.second] == 0; });
  free_.clear();
  for (int64_t slot = std::ssize(uses_); slot-- > 0;) {
    if (uses_[slot] == 0) free_.push_back(slot);
  }
}

Tensor FramePool::frames() const {
  return frames_.defined() ? frames_.narrow(0, 0, std::ssize(uses_)) : Tensor();
}

void unpack(const TensorDict& rows, const Path& key, int64_t dim, const Tensor& frames) {
  for (const Path& each : now_and_next(key)) {
    if (!rows.contains(each)) continue;
    const Tensor slots = rows.tensor(each, "sample");
    const Ring pool{.data = make_node({.batch = {frames.size(0)}}),
                    .length = frames.size(0),
                    .filled = frames.size(0)};
    const Tensor taken = take_rows(pool, frames, pool.positions_of("sample", slots));
    set(rows, each,
        taken.to(slots.device()).movedim(slots.dim() - 1, dim - 1).flatten(dim - 1, dim));
  }
}

}  // namespace tensorgrove::replay
