#include "tensorgrove/replay/ring.h"

#include <c10/core/GradMode.h>

#include <cstring>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/leaf/write_check.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/storage/object_codec.h"

namespace tensorgrove::replay {
namespace {

/// From this many bytes on, a copy takes long enough to let other threads run.
constexpr int64_t kLongCopy = int64_t{512} * 1024;

void run_copies(bool is_long, c10::function_ref<void()> copies) {
  if (is_long) return storage::codec().blocking(copies);
  copies();
}

/// Takes rows from any number of leaves. Plain memory is copied last, in `finish`.
class Gather {
 public:
  Gather(const Ring& ring, const Tensor& positions) : ring_(ring), positions_(positions) {}

  Tensor take(const Tensor& leaf) {
    if (!starts_with(leaf.sym_sizes(), ShapeRef(ring_.data.batch_size()).slice(0, ring_.ndim)))
      fail(ErrorKind::Runtime, "sample: a tensor of the storage was resized");
    if (!router_.direct(leaf) || !leaf.is_contiguous() || leaf.numel() == 0)
      return leaf::take(router_, leaf, selection());
    c10::DimVector sizes(positions_.sizes());
    sizes.append(leaf.sizes().begin() + ring_.ndim, leaf.sizes().end());
    Tensor rows = leaf::allocate(sizes, leaf.scalar_type());
    const int64_t size = static_cast<int64_t>(leaf.nbytes()) / ring_.capacity();
    copies_.push_back({.to = leaf::mutable_bytes(rows), .from = leaf::bytes(leaf), .size = size});
    bytes_ += size * positions_.numel();
    reads_files_ |= !leaf::WriteCheck::has_own_memory(leaf);
    return rows;
  }

  const leaf::Selection& selection() {
    if (selection_) return *selection_;
    const Tensor index = ring_.index_of(positions_);
    Index where;
    for (const Tensor& part : ring_.ndim == 1 ? std::vector{index} : index.unbind(-1))
      where.emplace_back(part);
    return selection_.emplace(router_, ShapeRef(ring_.data.batch_size()).slice(0, ring_.ndim),
                              where);
  }

  void finish() const {
    const std::span<const int64_t> picks = items_of<int64_t>(positions_);
    run_copies(reads_files_ || bytes_ >= kLongCopy, [&] {
      if (copy_runs(picks)) return;
      for (const auto& [to, from, size] : copies_) {
        leaf::gather_rows(
            to, from,
            {.count = std::ssize(picks), .size = size, .to_stride = size, .from_stride = size},
            picks.data());
      }
    });
  }

 private:
  struct Copy {
    std::byte* to;
    const std::byte* from;
    int64_t size;
  };

  /// Copies consecutive rows, such as a slice's, at once. Returns false if there are few of them.
  bool copy_runs(std::span<const int64_t> picks) const {
    c10::SmallVector<size_t, 64> ends;
    for (size_t end = 1; end <= picks.size(); ++end) {
      if (end == picks.size() || picks[end] != picks[end - 1] + 1) ends.push_back(end);
      if (4 * ends.size() > end + 16) return false;
    }
    for (const auto& [to, from, size] : copies_) {
      for (const size_t end : ends) __builtin_prefetch(from + (picks[end - 1] * size));
    }
    for (const auto& [to, from, size] : copies_) {
      for (size_t first = 0; const size_t end : ends) {
        std::memcpy(to + (first * size), from + (picks[first] * size), (end - first) * size);
        first = end;
      }
    }
    return true;
  }

  const Ring& ring_;
  const Tensor& positions_;
  leaf::Router router_;
  std::optional<leaf::Selection> selection_;
  c10::SmallVector<Copy, 24> copies_;
  int64_t bytes_ = 0;
  bool reads_files_ = false;
};

/// Checks steps against the ring's rows, and copies them if they are all plain memory.
class Write {
 public:
  Write(const char* op, const Ring& ring, const Steps& steps)
      : op_(op), ring_(ring), steps_(steps), check_writable_{.op = op} {
    pair_entries(ring.data, steps.data, Trail());
  }

  bool copy_directly(int64_t first) const {
    if (!is_direct_) return false;
    const int64_t count = steps_.count.value_or(1);
    const int64_t before_end = std::min(count, ring_.length - first);
    run_copies(bytes_ * count >= kLongCopy, [&] {
      for (const auto& [target, source, size] : copies_) {
        std::byte* start =
            leaf::written_storage_bytes(target) + (target.storage_offset() * target.element_size());
        const std::byte* from = leaf::bytes(source);
        std::memcpy(start + (first * size), from, before_end * size);
        if (before_end < count)
          std::memcpy(start, from + (before_end * size), (count - before_end) * size);
      }
    });
    return true;
  }

 private:
  struct Copy {
    Tensor target;
    Tensor source;
    int64_t size;
  };

  void pair_entries(const TensorDict& target, const TensorDict& source, const Trail& trail) {
    if (source->has_entries()) return pair_entries(target->entries(), source->entries(), trail);
    is_direct_ = false;
    const Entries given = entries_of(op_, source, trail);
    pair_entries(target->entries(), given, trail);
  }

  void pair_entries(const Entries& stored, const Entries& given, const Trail& trail) {
    size_t paired = 0;
    for (size_t i = 0; i < given.size(); ++i) {
      const Trail here(trail, given.key(i));
      if (const Value* target = stored.find_matching(given, i)) {
        pair_values(*target, given.value(i), here);
        ++paired;
      } else if (trail.depth() > 0 || std::ranges::count(steps_.skipped, given.key(i)) == 0) {
        fail(ErrorKind::Key, op_, ": the data has the entry ", here,
             ", which the stored rows lack. All rows must have the same keys.");
      }
    }
    if (paired == stored.size()) return;
    for (const Key& key : stored.keys()) {
      if (given.find(key) == nullptr)
        fail(ErrorKind::Key, op_, ": the data lacks the entry ", Trail(trail, key),
             ", which the stored rows have. All rows must have the same keys.");
    }
  }

  void pair_values(const Value& target, const Value& source, const Trail& trail) {
    if (!same_kind(target, source)) {
      fail(ErrorKind::Type, op_, ": entry ", trail, " is ", source.description(),
           ", but the stored rows have ", target.description());
    }
    if (target.is_nested()) return pair_entries(target.node(), source.node(), trail);
    if (target.is_tensor() && leaf::is_unbatched(target.tensor())) {
      is_direct_ = false;
      return;
    }
    if (source.is_tensor() && source.tensor().is_nested())
      fail(ErrorKind::Value, op_, ": entry ", trail, " is jagged. Pad it to one shape first.");
    if (!starts_with(target.shape(), SymInt(ring_.length)))
      fail(ErrorKind::Runtime, op_, ": entry ", trail, " of the storage was resized");
    const size_t lead = steps_.count ? 1 : 0;
    const ShapeRef given = source.shape();
    const ShapeRef step = target.shape().slice(1);
    if (given.size() < lead || !same_shape(given.slice(lead), step) ||
        (steps_.count && !same_size(given[0], *steps_.count))) {
      fail(ErrorKind::Value, op_, ": a step of entry ", trail, " has shape ",
           given.slice(std::min(lead, given.size())), ", but the stored ones have ", step);
    }
    if (target.is_tensor()) return pair_tensors(target.tensor(), source.tensor(), trail);
    is_direct_ = false;
  }

  void pair_tensors(const Tensor& target, const Tensor& source, const Trail& trail) {
    if (!steps_.casts && target.dtype() != source.dtype()) {
      fail(ErrorKind::Type, op_, ": entry ", trail, " has dtype ", dtype_name(source.scalar_type()),
           ", but the stored rows have ", dtype_name(target.scalar_type()));
    }
    is_direct_ = is_direct_ && target.dtype() == source.dtype() && router_.direct(target) &&
                 router_.direct(source) && target.is_contiguous() && source.is_contiguous() &&
                 !source.is_alias_of(target);
    if (!is_direct_ || target.numel() == 0) return;
    check_writable_(trail, target);
    const int64_t size = static_cast<int64_t>(target.nbytes()) / ring_.length;
    copies_.push_back({.target = target, .source = source, .size = size});
    bytes_ += size;
  }

  const char* op_;
  const Ring& ring_;
  const Steps& steps_;
  leaf::Router router_;
  leaf::WriteCheck check_writable_;
  c10::SmallVector<Copy, 24> copies_;
  int64_t bytes_ = 0;
  bool is_direct_ = true;
};

}  // namespace

template <class T>
Array<T>::Array(c10::IntArrayRef sizes)
    : tensor(leaf::allocate(sizes, c10::CppTypeToScalarType<T>::value)),
      items(tensor.mutable_data_ptr<T>(), tensor.numel()) {}

template struct Array<bool>;
template struct Array<int64_t>;
template struct Array<float>;
template struct Array<double>;

Tensor readable(const char* op, const Tensor& tensor, at::ScalarType dtype) {
  if (leaf::is_plain(tensor) && tensor.scalar_type() == dtype && tensor.is_contiguous())
    return tensor;
  Tensor copy = tensor.detach().to(at::kCPU, dtype).resolve_conj().resolve_neg().contiguous();
  if (!leaf::is_cpu_memory(copy))
    fail(ErrorKind::Runtime, op, ": the values of a tensor are needed, but it has none to read");
  return copy;
}

void Ring::advance(int64_t steps) {
  cursor = (cursor + steps) % length;
  filled = std::min(filled + steps, length);
  steps_written += steps;
  ++writes;
}

Tensor Ring::positions(int64_t first, int64_t steps) const {
  const Array<int64_t> made({steps * lanes});
  int64_t next = steps > 0 ? (first % length) * lanes : 0;
  for (int64_t& position : made.items) {
    position = next;
    next = next + 1 == capacity() ? 0 : next + 1;
  }
  return made.tensor;
}

Tensor Ring::index_of(const Tensor& positions) const {
  if (ndim == 1) return positions;
  c10::DimVector sizes(positions.sizes());
  sizes.push_back(static_cast<int64_t>(ndim));
  const Array<int64_t> index(sizes);
  const c10::DimVector shape = pinned(data.batch_size());
  size_t at = 0;
  for (int64_t rest : items_of<int64_t>(positions)) {
    for (size_t dim = ndim; dim-- > 0; rest /= shape[dim])
      index.items[at + dim] = rest % shape[dim];
    at += ndim;
  }
  return index.tensor;
}

Tensor Ring::positions_of(const char* op, const Tensor& index) const {
  if (!c10::isIntegralType(index.scalar_type(), /*includeBool=*/false))
    fail(ErrorKind::Type, op, ": an index must be integers, got ", dtype_name(index.scalar_type()));
  if (filled == 0) fail(ErrorKind::Index, op, ": the buffer is empty");
  c10::DimVector sizes(index.sizes());
  if (ndim > 1 && (sizes.empty() || std::cmp_not_equal(sizes.pop_back_val(), ndim))) {
    fail(ErrorKind::Value, op, ": the last dimension of an index must have ", ndim,
         " coordinates, but its shape is ", index.sizes());
  }
  c10::DimVector shape = pinned(data.batch_size());
  shape[0] = filled;
  const Tensor given = readable(op, index, at::kLong);
  const auto* next = given.const_data_ptr<int64_t>();
  const Array<int64_t> made(sizes);
  for (int64_t& position : made.items) {
    position = 0;
    for (size_t dim = 0; dim < ndim; ++dim, ++next) {
      if (*next < 0 || *next >= shape[dim]) {
        fail(ErrorKind::Index, op, ": index ", *next, " is out of range for the ", shape[dim],
             " rows of dimension ", dim);
      }
      position = (position * shape[dim]) + *next;
    }
  }
  return made.tensor;
}

TensorDict take_rows(const Ring& ring, const TensorDict& part, const Tensor& positions) {
  Gather gather(ring, positions);
  TensorDict rows = rebuild(
      part,
      {.op = "sample",
       .tensor = [&](const Tensor& leaf) { return gather.take(leaf); },
       .objects = [&](const ObjectArray& array) { return leaf::take(array, gather.selection()); },
       .rank = ring.ndim,
       .batch = positions.sym_sizes()});
  gather.finish();
  return rows;
}

Tensor take_rows(const Ring& ring, const Tensor& leaf, const Tensor& positions) {
  if (leaf::is_unbatched(leaf))
    fail(ErrorKind::Type, "sample: an UnbatchedTensor cannot give flags, ids or rewards for rows");
  Gather gather(ring, positions);
  Tensor rows = gather.take(leaf);
  gather.finish();
  return rows;
}

void write_steps(const char* op, const Ring& ring, int64_t first, const Steps& steps) {
  if (Write(op, ring, steps).copy_directly(first)) return;
  const std::vector<Path> skipped(steps.skipped.begin(), steps.skipped.end());
  const int64_t end = first + steps.count.value_or(1);
  IndexItem where = SymInt(first);
  if (end > ring.length) {
    where = Ring{.length = ring.length}.positions(first, end - first);
  } else if (steps.count) {
    where = Slice{.start = first, .stop = end};
  }
  // The rows must not keep the graph of the policy that made them.
  const c10::AutoGradMode no_gradients(false);
  assign(ring.data, where, exclude(dense(steps.data), skipped));
}

}  // namespace tensorgrove::replay
