#include "tensorgrove/ops/detail/rebuild.h"

#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/route.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove {

Header with_batch(const Header& header, size_t rank, ShapeRef batch, const Names& names) {
  if (rank == 0 && batch.empty()) return header;
  if (header.batch.size() < rank) {
    fail(ErrorKind::Runtime, "a nested batch size ", ShapeRef(header.batch),
         " has fewer dimensions than its parent's");
  }
  return {.batch = concat(batch, ShapeRef(header.batch).slice(rank)),
          .names = header.names.with_head(rank, names, batch.size()),
          .device = header.device,
          .tag = header.tag};
}

// Flattened, since otherwise `make_node` is not inlined and moves each header once more.
[[gnu::flatten]] TensorDict rebuild(const TensorDict& td, const Rebuild& plan, const Trail& trail) {
  if (!td->has_entries()) {
    if (td->is_store()) return plan.store ? plan.store(td) : rebuild(loaded(td), plan, trail);
    if (plan.lazy) return plan.lazy(td);
    TensorDict result =
        Lazy(td).map([&](const TensorDict& member) { return rebuild(member, plan, trail); });
    if (plan.device) result->header.device = plan.device;
    return result;
  }
  Header header = with_batch(td->header, plan.rank, plan.batch, plan.names);
  if (plan.device) header.device = plan.device;

  if (td->kind() == Node::Kind::NonTensor) {
    const NonTensorNode& leaf = as_non_tensor(td);
    // A single value needs no layout, so symbolic sizes need not be specialised.
    if (!leaf.is_stack() && (!leaf.has_layout() || !concrete(header.batch)))
      return non_tensor(leaf.front(), std::move(header));
    ObjectArray array = plan.objects ? plan.objects(leaf.array()) : leaf.array();
    // Metadata stays one value, however the batch changes.
    if (!leaf.is_stack() && is_metadata(header.tag)) array = array.listing({});
    return non_tensor(std::move(array), std::move(header));
  }

  const bool moves_rows = plan.rank > 0 || !plan.batch.empty();
  const Entries source = td->entries();
  Entries entries = source.blank();
  size_t next = 0;
  for_each_entry(source, trail, [&](const Trail& here, const Value& value) {
    Value& result = entries.value(next++);
    if (value.is_node()) {
      result = rebuild(value.node(), plan, here);
    } else if (leaf::is_unbatched(value.tensor())) {
      const Tensor made = moves_rows ? value.tensor() : plan.tensor(value.tensor());
      result = leaf::with_batch_size(made, header.batch);
    } else {
      result = leaf::naming_entry(plan.op, here, [&] { return plan.tensor(value.tensor()); });
    }
  });
  return make_node(std::move(header), std::move(entries));
}

}  // namespace tensorgrove
