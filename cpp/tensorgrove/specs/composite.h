#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "tensorgrove/ops/walk.h"
#include "tensorgrove/specs/spec.h"

namespace tensorgrove {

/// A spec with its full key. A null spec is Python's None: a key with no constraint and no value.
struct SpecItem {
  Path path;
  Ref<Spec> spec;
};

/// The spec of a TensorDict: named specs whose shapes start with its own.
class Composite final : public Spec {
 public:
  explicit Composite(c10::IntArrayRef shape = {}, std::optional<at::Device> device = {})
      : Spec(shape, device, {}) {}

  /// A Composite with the same shape, device, names and classes, but no entries.
  Ref<Composite> blank() const;
  bool empty() const { return entries_.empty(); }
  /// The number of entries at this level.
  size_t size() const { return entries_.size(); }
  /// The entry at `path`, or null if there is none. Valid until the spec changes.
  const Ref<Spec>* find(PathRef path) const;
  /// Throws if there is no such entry, suggesting the nearest key.
  Ref<Spec> at(const Path& path) const;
  /// Like `at`, but a null spec is an error too.
  Ref<Spec> specified_at(const Path& path) const;
  /// A snapshot of the entries. The options' leaf test is not used.
  std::vector<SpecItem> items(const WalkOptions& options = {}) const;
  std::vector<SpecItem> leaves() const { return items({.nested = true, .leaves_only = true}); }
  /// `leaves` without those whose spec is null.
  std::vector<SpecItem> specified_leaves() const;

  /// Stores `spec`, moved to this one's device, creating Composites on the way. Throws, and
  /// changes nothing, if its shape does not start with this one's or if this one is locked.
  void set(const Path& path, Ref<Spec> spec);
  Ref<Spec> pop(const Path& path);
  /// Sets every entry of `other`, merging nested Composites; whole or not at all.
  void update(const Composite& other);
  /// Throws unless the shapes of all entries can start with `shape`.
  void set_shape(c10::IntArrayRef shape);
  /// Forgets the device, at every level, so that entries may be anywhere.
  void clear_device();

  /// The names of a value's batch dimensions.
  const Names& names() const { return names_; }
  /// Takes one item for each dimension, and names those of nested Composites too.
  void set_names(std::vector<Name> names);
  /// The class of a value, such as a tensorclass. None for the default class.
  const Object& tag() const { return tag_; }
  void set_tag(Object tag) { std::swap(tag_, tag); }

  /// The dimension along which it was stacked, if that was from Composites that differ.
  std::optional<size_t> member_dim() const { return member_dim_; }
  void set_member_dim(std::optional<size_t> dim) { member_dim_ = dim; }

  bool locked() const { return locked_; }
  /// Locks or unlocks the keys, at every level.
  void set_locked(bool locked);
  /// Locks or unlocks this level alone.
  void set_own_lock(bool locked) { locked_ = locked; }

  /// Marks this Composite and those in it, so that `epoch` increases whenever one of them changes.
  /// Caches of what is derived from specs compare the epoch.
  void watch();
  static uint64_t epoch();

  /// The dtype that all leaves share, if there is one.
  std::optional<at::ScalarType> dtype() const override;
  std::string_view class_name() const override;
  /// The dimension along which values are lazy stacks, since their rows have other keys or shapes.
  std::optional<int64_t> ragged_dim() const;
  Value own_rand(c10::IntArrayRef lead) const override;
  Value own_full(c10::IntArrayRef lead, int64_t fill) const override;
  /// Entries that the spec does not name are ignored.
  bool own_is_in(const Value& value) const override;
  Value own_project(const Value& value) const override;
  Value own_encode(const Value& raw) const override;
  Value own_decode(const Value& value) const override;
  TensorDict parameters() const override;
  Ref<Spec> own_rebuilt(const TensorDict& parameters,
                        const leaf::Destination& destination) const override;
  bool equals(const Spec& other) const override;
  std::string repr() const override;
  void freeze() override {
    for_each_child([](Spec& part) { part.freeze(); });
  }

  void visit(Visitor visitor) const override;
  void clear() override;

 private:
  using Entry = std::pair<Key, Ref<Spec>>;

  /// Calls `action` on a snapshot of the entries. It also enforces the depth limit of recursion.
  void for_each(c10::function_ref<void(const Key&, const Ref<Spec>&)> action) const;
  void for_each_child(c10::function_ref<void(Spec&)> action) const override;
  /// A container of class `tag` with `make`'s value for each entry that is not null.
  TensorDict build(c10::IntArrayRef lead, const Object& tag,
                   c10::function_ref<Value(const Spec&)> make) const;
  /// Like `build`, but row by row if values are lazy stacks.
  TensorDict sample(c10::IntArrayRef lead, c10::function_ref<Value(const Spec&)> make) const;
  std::vector<Ref<Spec>> rows(int64_t dim) const;
  /// `value` with `convert` applied to each entry that has a spec.
  TensorDict converted(const char* op, const Value& value,
                       Value (Spec::*convert)(const Value&) const) const;
  Ref<Spec> fitted(const Key& key, Ref<Spec> spec) const;
  void prepare_change(const Path& path) const;
  void put(const Key& key, Ref<Spec> spec);
  void plan_update(const Composite& other, std::vector<std::pair<Ref<Composite>, Entry>>& plan);

  /// The entry under `key`, or the end of `entries_`.
  std::list<Entry>::const_iterator place_of(const Key& key) const;

  std::list<Entry> entries_;
  /// The entries by the ids of their keys. Empty while they are few enough to scan.
  std::unordered_map<const void*, std::list<Entry>::const_iterator> places_;
  Names names_;
  Object tag_;
  std::optional<size_t> member_dim_;
  bool locked_ = false;
  bool watched_ = false;
};

/// A Composite of the given entries: `composite({{"observation", unbounded({4})}})`.
Ref<Composite> composite(c10::ArrayRef<SpecItem> entries, c10::IntArrayRef shape = {},
                         std::optional<at::Device> device = {});

/// `spec` as a Composite, or null if it is a leaf or null.
inline Composite* as_composite(const Ref<Spec>& spec) {
  return dynamic_cast<Composite*>(spec.get());
}

}  // namespace tensorgrove
