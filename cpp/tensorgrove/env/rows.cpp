#include "tensorgrove/env/rows.h"

#include "tensorgrove/env/env_specs.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/masks.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

TensorDict blend(const leaf::Router& router, const Tensor& rows, const TensorDict& fresh,
                 const TensorDict& old, const Trail& trail);

bool is_dense(const Value& value) {
  return value.is_node() && value.node()->kind() == Node::Kind::Dense;
}

/// Whether `where` alone can blend them, whatever the mask holds.
bool blends_unread(const leaf::Router& router, const Value& fresh, const Value& old) {
  const auto is_plain = [&](const Value& value) {
    return value.is_tensor() && router.fuses(value.tensor());
  };
  const auto is_like_old = [&] { return same_shape(fresh.shape(), old.shape()); };
  if (is_plain(fresh)) {
    return !old.defined() ||
           (is_plain(old) && is_like_old() && old.tensor().dtype() == fresh.tensor().dtype());
  }
  if (!is_dense(fresh) || (old.defined() && !(is_dense(old) && is_like_old()))) return false;
  const Entries& entries = fresh.node()->entries();
  for (size_t at = 0; at < entries.size(); ++at) {
    if (!blends_unread(router, entries.value(at),
                       old.defined() ? old.node().get(entries.key(at)) : Value()))
      return false;
  }
  return true;
}

Value blend_unread(const leaf::Router& router, const Tensor& rows, const Value& fresh,
                   const Value& old) {
  if (fresh.is(old)) return fresh;
  if (fresh.is_tensor()) return leaf::choose_rows(router, rows, fresh.tensor(), old.tensor());
  Entries entries = fresh.node()->entries();
  for (size_t at = 0; at < entries.size(); ++at) {
    entries.value(at) = blend_unread(router, rows, entries.value(at),
                                     old.defined() ? old.node().get(entries.key(at)) : Value());
  }
  return make_node(fresh.node()->header, std::move(entries));
}

/// The slow way to blend one entry, which works for any kind of leaf.
Value blend_by_index(const Tensor& rows, const Header& header, const Key& key, const Value& fresh,
                     const Value& old) {
  const auto holding = [&](const Value& value) {
    return set(make_node({.batch = header.batch}), key, value);
  };
  const TensorDict blended = make_node({.batch = header.batch});
  const IndexItem inside = rows;
  const IndexItem outside = rows.logical_not();
  assign(blended, inside, index(holding(fresh), inside));
  if (old.defined()) assign(blended, outside, index(holding(old), outside));
  return blended.at(key);
}

Value blend_entry(const leaf::Router& router, const Tensor& rows, const Header& header,
                  const Value& fresh, const Value& old, const Trail& trail) {
  if (fresh.is_nested() && old.is_nested() && rows.dim() == 0 &&
      !same_shape(old.shape(), fresh.shape()))
    return old;
  if (fresh.is_nested())
    return blend(router, rows, fresh.node(), old.is_nested() ? old.node() : TensorDict(), trail);
  // One row of a lazy stack, which may have another shape than before.
  if (rows.dim() == 0 && old.defined()) return old;
  const auto is_strided = [](const Value& value) {
    return value.is_tensor() && !value.tensor().is_nested() && !leaf::is_unbatched(value.tensor());
  };
  if (is_strided(fresh) && starts_with(fresh.shape(), rows.sym_sizes()) &&
      (!old.defined() || (is_strided(old) && same_shape(old.shape(), fresh.shape()))))
    return leaf::choose_rows(router, rows, fresh.tensor(), old.tensor());
  return blend_by_index(rows, header, trail.key(), fresh, old);
}

TensorDict blend(const leaf::Router& router, const Tensor& rows, const TensorDict& fresh,
                 const TensorDict& old, const Trail& trail) {
  if (rows.dim() == 0 && all_set(rows)) return fresh;
  if (fresh->is_lazy()) {
    const Lazy stack(fresh);
    const auto dim = static_cast<int64_t>(stack.dim());
    std::vector<TensorDict> members = old.defined() ? unbind(old, dim) : std::vector<TensorDict>();
    members.resize(stack.size());
    for (size_t at = 0; at < members.size(); ++at) {
      members[at] = blend(router, dim < rows.dim() ? rows.select(dim, at) : rows, stack[at],
                          members[at], trail);
    }
    return stack.with(std::move(members));
  }
  const Header header = fresh->header;
  Entries entries = fresh->entries();
  for (size_t at = 0; at < entries.size(); ++at) {
    const Trail here(trail, entries.key(at));
    entries.value(at) = blend_entry(router, rows, header, entries.value(at),
                                    old.defined() ? read_entry(old, here) : Value(), here);
  }
  return make_node(header, std::move(entries));
}

}  // namespace

bool any_set(const Tensor& flags) {
  return leaf::holds(leaf::Router(), flags, leaf::Quantifier::Any);
}

bool all_set(const Tensor& flags) {
  return leaf::holds(leaf::Router(), flags, leaf::Quantifier::All);
}

Tensor row_mask(const Path& key, const Tensor& mask, ShapeRef batch) {
  if (mask.scalar_type() != at::kBool || !starts_with(mask.sym_sizes(), batch)) {
    fail(ErrorKind::Runtime, "the mask ", key, " must be boolean and start with the batch size ",
         batch, ", got ", dtype_name(mask.scalar_type()), " of shape ", mask.sym_sizes());
  }
  return leaf::any_in_rows(leaf::Router(), mask, batch.size());
}

TensorDict blend_rows(const Tensor& rows, const TensorDict& fresh, const TensorDict& old) {
  if (is_on_accelerator(rows) && starts_with(fresh.batch_size(), rows.sym_sizes()) &&
      blends_unread(leaf::Router(), fresh, old))
    return blend_unread(leaf::Router(), rows, fresh, old).node();
  return all_set(rows) ? fresh : blend(leaf::Router(), rows, fresh, old, Trail());
}

TensorDict able_to_hold(const TensorDict& td, const TensorDict& other) {
  if (td->is_lazy() || !other->is_lazy() || other->members()->dim >= td.dim()) return td;
  return to_lazystack(td, static_cast<int64_t>(other->members()->dim));
}

Tensor stepped_rows(const TensorDict& input) {
  const Key& key = step_keys().step;
  return input.contains(key) ? row_mask(key, input.tensor(key, "step"), input.batch_size())
                             : Tensor();
}

}  // namespace tensorgrove
