#include "tensorgrove/replay/storage.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <unistd.h>

#include "tensorgrove/core/advice.h"
#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/route.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/replay/pages.h"
#include "tensorgrove/replay/state.h"
#include "tensorgrove/replay/unrecorded.h"
#include "tensorgrove/storage/memmap.h"
#include "tensorgrove/storage/object_codec.h"

namespace tensorgrove::replay {
namespace {

/// It keeps sums of positions and counters far from overflow.
constexpr int64_t kMostRows = uint64_t{1} << 48U;

int64_t new_id() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

StorageOptions checked(StorageOptions options) {
  if (options.max_size < 1 || options.max_size > kMostRows)
    fail(ErrorKind::Value, "a storage's max_size must be from 1 to 2**48, got ", options.max_size);
  if (options.ndim < 1 || options.ndim > 16)
    fail(ErrorKind::Value, "a storage's ndim must be from 1 to 16, got ", options.ndim);
  if (!options.folder.empty() && options.device && !options.device->is_cpu())
    fail(ErrorKind::Value, "mapped files are on the CPU, but the device is ", *options.device);
  std::vector<Path> stacks;
  for (const StackedFrames& frames : options.frames) {
    for (const Path& key : now_and_next(frames.key)) {
      if (std::ranges::count(stacks, key) > 0)
        fail(ErrorKind::Value, "the frames of ", key, " are given twice");
      stacks.push_back(key);
    }
  }
  return options;
}

Tensor placeholder(c10::IntArrayRef sizes, at::ScalarType dtype) {
  return aten::empty({}, dtype).expand(sizes);
}

/// `tensors` as sparse files in `folder`.
TensorDict mapped_like(const TensorDict& tensors, const std::filesystem::path& folder,
                       bool exists_ok) {
  return storage::memmap_like(tensors, folder, {.exists_ok = exists_ok, .archive = false});
}

int64_t lanes_of(ShapeRef batch, size_t first, size_t ndim) {
  return numel(batch.slice(first, ndim - 1)).expect_int();
}

}  // namespace

Storage::Lock::Lock(const Storage& storage) : storage_(storage) {
  if (storage.holder_.load(std::memory_order_relaxed) == std::this_thread::get_id())
    fail(ErrorKind::Runtime, "a replay buffer cannot be used from inside one of its own calls");
  prevent_capture();
  if (!storage.mutex_.try_lock()) storage::codec().blocking([&] { storage.mutex_.lock(); });
  storage.holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

Storage::Lock::~Lock() {
  storage_.holder_.store({}, std::memory_order_relaxed);
  storage_.mutex_.unlock();
}

Storage::Storage(StorageOptions options)
    : id_(new_id()),
      options_(checked(std::move(options))),
      ring_{.ndim = static_cast<size_t>(options_.ndim)},
      pools_(options_.frames.begin(), options_.frames.end()),
      process_(getpid()) {}

Storage::Storage(const TensorDict& data, int64_t ndim)
    : Storage({.max_size = 1, .ndim = ndim, .device = data->header.device}) {
  if (!Value(data).is_nested() || has_lazy(data) || !in_memory(data).is(data))
    fail(ErrorKind::Type, "TensorStorage: the data must be a dense tensordict in memory or mapped");
  if (data.dim() < ring_.ndim || numel(data.batch_size()) == 0) {
    fail(ErrorKind::Value, "TensorStorage: with ndim=", ndim, " the batch size ",
         ShapeRef(data.batch_size()), " gives no rows", batch_size_advice(data.dim()));
  }
  for (const Item& item : leaves(data)) {
    if (item.value.is_tensor() && item.value.tensor().is_nested())
      fail(ErrorKind::Value, "TensorStorage: entry ", item.path, " is jagged. Pad it first.");
  }
  ring_.data = copy(data);
  ring_.lanes = lanes_of(data.batch_size(), 1, ring_.ndim);
  ring_.length = ring_.filled = length_of("TensorStorage", data, 0);
  size_ = options_.max_size = ring_.size();
  options_ = checked(options_);
}

Ring Storage::shaped_for(const char* op, const Steps& steps) const {
  const size_t lead = steps.count ? 1 : 0;
  const ShapeRef batch = steps.data.batch_size();
  if (batch.size() < lead + ring_.ndim - 1 || numel(batch) == 0) {
    fail(ErrorKind::Value, op, ": the batch size ", batch,
         " gives no rows for a storage with ndim=", ring_.ndim);
  }
  Ring ring = ring_;
  if (ring.data.defined()) return ring;
  ring.lanes = lanes_of(batch, lead, ring.ndim);
  ring.length = ((options_.max_size - 1) / ring.lanes) + 1;
  return ring;
}

TensorDict Storage::allocate(const char* op, const Ring& ring, const Steps& steps) const {
  // Rows outlive the mode in which the first of them came.
  const c10::InferenceMode normal(false);
  const std::vector<Path> skipped(steps.skipped.begin(), steps.skipped.end());
  const TensorDict model = exclude(dense(in_memory(steps.data)), skipped);
  for (const Item& item : leaves(model)) {
    const Tensor& tensor = item.value.tensor();
    if (tensor.defined() && (tensor.is_nested() || tensor.layout() != at::kStrided))
      fail(ErrorKind::Value, op, ": entry ", item.path, " is jagged or sparse. Make it dense.");
  }
  const size_t lead = steps.count ? 1 : 0;
  const auto sizes_for = [&](c10::IntArrayRef given) {
    c10::DimVector sizes{ring.length};
    sizes.append(given.begin() + lead, given.end());
    return sizes;
  };
  const auto on_tensor = [&](const Tensor& tensor) {
    const c10::DimVector sizes = sizes_for(tensor.sizes());
    const at::Device device = options_.device.value_or(tensor.device());
    if (!options_.folder.empty()) return placeholder(sizes, tensor.scalar_type());
    if (device.is_cpu()) return leaf::allocate(sizes, tensor.scalar_type());
    return aten::empty(sizes, at::TensorOptions(device).dtype(tensor.dtype()));
  };
  const auto on_text = [&](const ObjectArray& array) {
    const c10::DimVector sizes = sizes_for(array.layout().sizes);
    return ObjectArray(array.front(), sizes).listing(DimSet::first(sizes.size()));
  };
  const Shape length{ring.length};
  TensorDict rows = rebuild(model, {.op = op,
                                    .tensor = on_tensor,
                                    .objects = on_text,
                                    .rank = lead,
                                    .batch = length,
                                    .device = options_.device});
  if (options_.folder.empty()) return rows;
  // Text in a folder is one file for all rows, which every write would have to replace.
  return update(rows,
                mapped_like(filter_non_tensor_data(rows), options_.folder, options_.exists_ok));
}

TensorDict Storage::packed(const char* op, const TensorDict& data, int64_t rows, int64_t capacity) {
  const TensorDict steps = copy(dense(in_memory(data)));
  for (size_t at = 0; at < pools_.size(); ++at) {
    if (!ring_.data.defined()) steps.tensor(pools_[at].stack().key, op);
    pools_[at].pack(op, steps, rows, capacity, [&](c10::IntArrayRef sizes, at::ScalarType dtype) {
      const c10::InferenceMode normal(false);
      if (options_.folder.empty()) return reserve_memory(sizes, dtype);
      // The file needs no name, since only this process reads it.
      const auto path = options_.folder / c10::str(".frames-", process_, "-", this, "-", at);
      std::filesystem::create_directories(options_.folder);
      Tensor frames = storage::map_copy(placeholder(sizes, dtype), path, /*copies_values=*/false);
      std::filesystem::remove(path);
      return frames;
    });
  }
  return steps;
}

void Storage::check_own_process(const char* op) const {
  if (!options_.folder.empty() && getpid() != process_) {
    fail(ErrorKind::Runtime, op, ": the files in ", options_.folder.native(),
         " belong to the process that made the buffer. Send it the data instead.");
  }
}

void Storage::claim_steps(const Ring& ring, int64_t end) {
  if (options_.folder.empty() || std::min(end, ring.length) <= claimed_) return;
  // Somewhat ahead, so that few writes call the system.
  end = std::min(end + std::min<int64_t>(claimed_ / 8, 256), ring.length);
  for (const Tensor& tensor : tensors_of(ring.data)) claim_disk_space(tensor, claimed_, end);
  claimed_ = end;
}

void Storage::recount_frames() {
  for (FramePool& pool : pools_) pool.recount(ring_);
}

void Storage::write(const char* op, int64_t first, Steps steps) {
  check_own_process(op);
  const int64_t count = steps.count.value_or(1);
  if (!ring_.data.defined()) {
    claimed_ = 0;
  } else if (pools_.empty()) {
    claim_steps(ring_, first + count);
    return write_steps(op, ring_, first, steps);
  }
  Ring ring = shaped_for(op, steps);
  try {
    if (!pools_.empty()) steps.data = packed(op, steps.data, count * ring.lanes, ring.capacity());
    if (!ring.data.defined()) ring.data = allocate(op, ring, steps);
    claim_steps(ring, first + count);
    // Unless the ring is full, the write is at its end, and replaces rows only after it wraps.
    const Tensor replaced =
        ring.filled == ring.length
            ? ring.positions(first, count)
            : ring.positions(0, std::clamp<int64_t>(first + count - ring.length, 0, ring.filled));
    const auto slots =
        c10::fmap(pools_, [&](const FramePool& pool) { return pool.slots_at(ring, replaced); });
    write_steps(op, ring, first, steps);
    for (size_t at = 0; at < pools_.size(); ++at) pools_[at].release(slots[at]);
  } catch (...) {
    recount_frames();
    throw;
  }
  ring_ = std::move(ring);
}

void Storage::append(const char* op, const Steps& steps) {
  const int64_t count = steps.count.value_or(1);
  const bool has_lanes = steps.data.dim() + (steps.count ? 0 : 1) >= ring_.ndim;
  const int64_t length =
      ring_.data.defined() && has_lanes ? ring_.length : shaped_for(op, steps).length;
  if (count > length) {
    Steps kept = steps;
    kept.data = narrow(steps.data, 0, count - length, length);
    kept.count = length;
    write(op, (ring_.cursor + count) % length, std::move(kept));
    ring_.advance(count);
    recount_frames();
  } else {
    write(op, ring_.cursor, steps);
    ring_.advance(count);
  }
  write_count_ += count;
  size_.store(ring_.size(), std::memory_order_release);
}

void Storage::unpack_frames(const TensorDict& rows) const {
  for (const FramePool& pool : pools_)
    unpack(rows, pool.stack().key, pool.stack().dim, pool.frames());
}

TensorDict Storage::filled_rows(int64_t time_dim) const {
  if (ring_.filled == 0) fail(ErrorKind::Index, "the buffer is empty");
  return transpose(narrow(ring_.data, 0, 0, ring_.filled), 0, time_dim);
}

TensorDict Storage::get(IndexRef where, int64_t time_dim, c10::ArrayRef<Path> keys) const {
  const TensorDict all = filled_rows(time_dim);
  const TensorDict rows = copy(index(keys.empty() ? all : select(all, keys), where));
  unpack_frames(rows);
  return rows;
}

void Storage::set(IndexRef where, int64_t time_dim, const TensorDict& rows) {
  check_own_process("set");
  const c10::AutoGradMode no_gradients(false);
  const TensorDict stored = filled_rows(time_dim);
  try {
    update_at_(stored, pools_.empty() ? rows : packed("set", rows, 1, ring_.capacity()), where);
  } catch (...) {
    recount_frames();
    throw;
  }
  recount_frames();
}

void Storage::clear(bool clears_write_count) {
  ring_.filled = ring_.cursor = size_ = 0;
  ++ring_.epoch;
  if (clears_write_count) write_count_ = 0;
  recount_frames();
}

TensorDict Storage::state() const {
  TensorDict state = make_tensordict({{"ndim", saved_integer(options_.ndim)},
                                      {"length", saved_integer(ring_.length)},
                                      {"cursor", saved_integer(ring_.cursor)},
                                      {"write_count", saved_integer(write_count_)}},
                                     {});
  if (ring_.filled == 0) return state;
  tensorgrove::set(state, "rows", copy(narrow(ring_.data, 0, 0, ring_.filled)));
  for (const FramePool& pool : pools_) {
    tensorgrove::set(state, Path("frames") / pool.stack().key, pool.frames());
    tensorgrove::set(state, Path("frame_dims") / pool.stack().key, saved_integer(pool.stack().dim));
  }
  return state;
}

int64_t Storage::size_of(const TensorDict& state) const {
  if (const int64_t ndim = integer_in(state, "ndim", 1, INT64_MAX); ndim != options_.ndim)
    fail(ErrorKind::Value, "the saved storage has ndim=", ndim, ", but this has ", options_.ndim);
  if (!state.contains("rows")) return 0;
  const TensorDict rows = state.child("rows");
  if (!Value(rows).is_nested() || has_lazy(rows) || rows.dim() < ring_.ndim)
    fail(ErrorKind::Value, "the saved rows are no dense tensordict with ndim=", options_.ndim);
  return numel(ShapeRef(rows.batch_size()).slice(0, ring_.ndim)).expect_int();
}

void Storage::load_state(const TensorDict& state, c10::ArrayRef<Key> skipped) {
  const int64_t write_count = integer_in(state, "write_count", 0, INT64_MAX / 2);
  if (size_of(state) == 0) {
    clear();
    write_count_ = write_count;
    return;
  }
  const TensorDict rows = state.child("rows");
  const int64_t filled = length_of("load", rows, 0);
  const int64_t saved_length = integer_in(state, "length", filled, kMostRows);
  const int64_t cursor = filled < saved_length ? integer_in(state, "cursor", filled, filled)
                                               : integer_in(state, "cursor", 0, filled - 1);
  const Ring shape = shaped_for("load", {.data = rows, .count = filled});
  const bool is_in_order = cursor == filled % saved_length;
  if (shape.length != saved_length && (filled > shape.length || !is_in_order)) {
    fail(ErrorKind::Value,
         "the saved rows need a storage with max_size=", saved_length * shape.lanes,
         ", but this has ", shape.capacity());
  }
  const std::vector<Item> pools =
      state.contains("frames") ? leaves(state.child("frames")) : std::vector<Item>();
  for (const auto& [key, frames] : pools) {
    if (!frames.is_tensor() || frames.tensor().dim() < 2 || frames.tensor().size(0) == 0)
      fail(ErrorKind::Value, "the saved frames of ", key, " are damaged");
    const int64_t count = frames.tensor().size(0);
    const Ring pool{.data = make_node({.batch = {count}}), .length = count, .filled = count};
    for (const Path& each : now_and_next(key)) {
      if (rows.contains(each)) pool.positions_of("frames", rows.tensor(each));
    }
  }
  // Stacks of frames are made a few steps at a time. All have the keys, shapes and dtypes of the
  // first, so only a full disk can stop a later write. The rows before it are then kept.
  const int64_t stride = pools.empty() && pools_.empty() ? filled : (256 / shape.lanes) + 1;
  for (int64_t first = 0; first < filled; first += stride) {
    const int64_t count = std::min(stride, filled - first);
    const TensorDict part = copy(narrow(rows, 0, first, count));
    for (const auto& [key, frames] : pools)
      unpack(part, key, integer_in(state, Path("frame_dims") / key, -64, -1), frames.tensor());
    write("load", first, {.data = part, .count = count, .skipped = skipped, .casts = false});
    if (first == 0) ++ring_.epoch;
    ring_.filled = first + count;
    ring_.cursor = ring_.filled % ring_.length;
    size_ = ring_.size();
    if (first == 0) recount_frames();
  }
  if (!is_in_order) ring_.cursor = cursor;
  write_count_ = write_count;
}

}  // namespace tensorgrove::replay
