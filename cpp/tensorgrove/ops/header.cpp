#include "tensorgrove/ops/header.h"

#include <algorithm>

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

/// Planned changes. They are applied only once all are known to be valid.
struct Changes {
  std::vector<std::pair<TensorDict, Header>> headers;
  std::vector<StoreChange> stores;
};

StoreChange header_change(const TensorDict& store, std::function<void(const TensorDict&)> apply) {
  return {.store = store, .kind = StoreChange::Kind::Header, .keys = {}, .apply = std::move(apply)};
}

void apply_changes(Changes& changes) {
  commit(changes.stores);
  for (auto& [td, header] : changes.headers) {
    td->set_header(header);
    if (td->kind() != Node::Kind::NonTensor || !concrete(td.batch_size())) continue;
    NonTensorNode& leaf = as_non_tensor(td);
    leaf.set_array(leaf.array());
  }
}

void plan_batch_size(const TensorDict& td, ShapeRef batch, const Trail& trail, Changes& changes) {
  if (td->kind() == Node::Kind::NonTensor && as_non_tensor(td).is_stack()) {
    fail_shape("batch_size", trail, td.batch_size(), batch);
  }
  if (td->is_store()) {
    return changes.stores.push_back(header_change(
        td, [shape = to_shape(batch)](const TensorDict& draft) { set_batch_size(draft, shape); }));
  }
  if (td->is_lazy()) {
    fail(ErrorKind::Runtime, "batch_size: that of a lazy stack",
         trail.depth() > 0 ? c10::str(", at ", trail, ",") : "",
         " follows from its members. Call contiguous() first.");
  }
  Header header = td->header;
  header.batch = to_shape(batch);
  header.names = Names(header.names.list(batch.size()));
  changes.headers.emplace_back(td, std::move(header));
  const Entries entries = td->entries();
  for_each_entry(entries, trail, [&](const Trail& here, const Value& value) {
    if (value.is_tensor()) {
      check_tensor("batch_size", here, value.tensor(), batch);
    } else if (!starts_with(value.shape(), batch)) {
      plan_batch_size(value.node(), batch, here, changes);
    }
  });
}

void plan_names(const TensorDict& td, const Names& head, size_t rank, const Trail& trail,
                Changes& changes) {
  if (td->is_store()) {
    if (head.agrees(td->header.names, rank)) return;
    return changes.stores.push_back(header_change(td, [=](const TensorDict& draft) {
      set_names(draft, draft->header.names.with_head(rank, head, rank).list(draft.dim()));
    }));
  }
  Header& header = changes.headers.emplace_back(td, td->header).second;
  header.names = header.names.with_head(rank, head, rank);
  if (td->is_lazy()) {
    const Lazy lazy(td);
    const bool is_named = lazy.dim() < rank;
    for (const TensorDict& member : lazy.members())
      plan_names(member, is_named ? head.without_dim(lazy.dim()) : head, is_named ? rank - 1 : rank,
                 trail, changes);
    return;
  }
  for_each_entry(td->entries(), trail, [&](const Trail& here, const Value& value) {
    if (value.is_node()) plan_names(value.node(), head, rank, here, changes);
  });
}

void set_device(const TensorDict& td, std::optional<at::Device> device) {
  Header header = td->header;
  header.device = device;
  td->set_header(header);
}

/// The longest shape that all entries start with, or nothing if no entry constrains it.
std::optional<Shape> common_prefix(const TensorDict& td, const Trail& trail) {
  if (td->is_lazy()) return td.batch_size();
  if (td->is_store()) return common_prefix(outlined(td), trail);
  std::optional<Shape> prefix;
  for_each_entry(td->entries(), trail, [&](const Trail& here, const Value& value) {
    std::optional<Shape> own;
    if (value.is_nested()) {
      own = common_prefix(value.node(), here);
    } else if (value.is_tensor()) {
      if (!leaf::is_unbatched(value.tensor())) own = leaf::shape_of(value.tensor());
    } else if (as_non_tensor(value.node()).is_stack()) {
      own = to_shape(value.shape());
    }
    if (!own) return;
    own->erase(std::ranges::find_if(*own, [](const SymInt& size) { return is_ragged(size); }),
               own->end());
    if (!prefix) prefix = own;
    prefix->erase(std::ranges::mismatch(*prefix, *own).in1, prefix->end());
  });
  return prefix;
}

void grow_batch_sizes(const TensorDict& td, size_t max_dims, bool keeps_long, const Trail& trail) {
  if (trail.depth() > 0 && (td->is_lazy() || (keeps_long && td.dim() >= max_dims))) return;
  if (td->is_store())
    return commit(header_change(td, [&](const TensorDict& draft) {
      grow_batch_sizes(draft, max_dims, keeps_long, trail);
    }));
  if (std::optional<Shape> batch = common_prefix(td, trail)) {
    batch->resize(std::min(batch->size(), max_dims));
    set_batch_size(td, *batch);
  }
  if (td->is_lazy()) return;
  const Entries entries = td->entries();
  for_each_entry(entries, trail, [&](const Trail& here, const Value& value) {
    if (value.is_nested()) grow_batch_sizes(value.node(), max_dims, keeps_long, here);
  });
}

}  // namespace

void set_batch_size(const TensorDict& td, ShapeRef batch) {
  if (same_shape(td.batch_size(), batch)) return;
  check_sizes("batch_size", batch);
  Changes changes;
  plan_batch_size(td, batch, Trail(), changes);
  apply_changes(changes);
}

TensorDict auto_batch_size_(const TensorDict& td, size_t max_dims, bool keeps_long) {
  grow_batch_sizes(td, max_dims, keeps_long, Trail());
  return td;
}

void set_names(const TensorDict& td, std::vector<Name> names) {
  const size_t rank = td.dim();
  if (names.size() != rank) {
    fail(ErrorKind::Value, "names: got ", names.size(), " names for the batch size ",
         ShapeRef(td.batch_size()));
  }
  Changes changes;
  plan_names(td, Names(std::move(names)), rank, Trail(), changes);
  apply_changes(changes);
}

TensorDict refine_names(const TensorDict& td, std::vector<Name> names) {
  for (size_t dim = 0; dim < names.size(); ++dim) {
    if (const Name old = td->header.names[dim]; old && old != names[dim]) {
      fail(ErrorKind::Runtime, "refine_names: dimension ", dim, " is already named \"", *old,
           "\"; use rename_()");
    }
  }
  set_names(td, std::move(names));
  return td;
}

TensorDict clear_device_(const TensorDict& td) {
  check_in_memory("clear_device_", td);
  for (const TensorDict& node : nodes_of(td)) set_device(node, std::nullopt);
  return td;
}

TensorDict auto_device_(const TensorDict& td) {
  check_in_memory("auto_device_", td);
  for (const TensorDict& node : nodes_of(td)) {
    const std::vector<Tensor> tensors = tensors_of(node);
    if (tensors.empty()) continue;
    const at::Device device = tensors.front().device();
    const bool agree = std::ranges::all_of(
        tensors, [&](const Tensor& tensor) { return tensor.device() == device; });
    set_device(node, agree ? std::optional(device) : std::nullopt);
  }
  return td;
}

}  // namespace tensorgrove
