#include "tensorgrove/specs/composite.h"

#include <algorithm>

#include "tensorgrove/ops/detail/missing_key.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove {
namespace {

std::atomic<uint64_t> changes_of_watched_specs = 0;

bool has_prefix(c10::IntArrayRef shape, c10::IntArrayRef prefix) {
  return shape.size() >= prefix.size() && shape.slice(0, prefix.size()) == prefix;
}

/// Counts how deep this thread is inside Composites.
class Nesting {
 public:
  Nesting() {
    if (depth > kMaxDepth)
      fail(ErrorKind::Value, "the Composite nests deeper than the limit of ", kMaxDepth, " levels");
    ++depth;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth; }

 private:
  static inline thread_local size_t depth = 0;
};

}  // namespace

void Composite::for_each(c10::function_ref<void(const Key&, const Ref<Spec>&)> action) const {
  const Nesting nesting;
  for (const auto& [key, spec] : c10::SmallVector<Entry, 4>(entries_.begin(), entries_.end()))
    action(key, spec);
}

Ref<Composite> Composite::blank() const {
  Ref<Composite> result = make_ref<Composite>(shape_, device_);
  result->names_ = names_;
  result->tag_ = tag_;
  result->member_dim_ = member_dim_;
  pass_class_to(*result);
  return result;
}

std::list<Composite::Entry>::const_iterator Composite::place_of(const Key& key) const {
  if (places_.empty()) return std::ranges::find(entries_, key, &Entry::first);
  const auto found = places_.find(key.id());
  return found != places_.end() ? found->second : entries_.end();
}

const Ref<Spec>* Composite::find(PathRef path) const {
  const Composite* parent = this;
  const Ref<Spec>* found = nullptr;
  for (const Key& key : path) {
    if (parent == nullptr) return nullptr;
    const auto entry = parent->place_of(key);
    if (entry == parent->entries_.end()) return nullptr;
    found = &entry->second;
    parent = as_composite(*found);
  }
  return found;
}

Ref<Spec> Composite::specified_at(const Path& path) const {
  Ref<Spec> spec = at(path);
  if (!spec) fail(ErrorKind::Value, "entry ", path, " needs a spec, but it has none");
  return spec;
}

Ref<Spec> Composite::at(const Path& path) const {
  if (const Ref<Spec>* found = find(path)) return *found;
  const Composite* parent = this;
  for (const Key& key : path) {
    const Ref<Spec>* next = parent->find(key);
    if (next != nullptr && as_composite(*next) != nullptr) {
      parent = as_composite(*next);
      continue;
    }
    std::vector<Key> keys;
    std::ranges::transform(parent->entries_, std::back_inserter(keys), &Entry::first);
    std::vector<Path> known;
    std::ranges::transform(items({.nested = true}), std::back_inserter(known), &SpecItem::path);
    const std::string hint = suggest_elsewhere(path, known);
    fail(ErrorKind::Key, "Composite: key ", path, " not found. ",
         hint.empty() && next == nullptr ? suggest(key, keys) : hint);
  }
  fail(ErrorKind::Key, "Composite: a key needs at least one part");
}

std::vector<SpecItem> Composite::items(const WalkOptions& options) const {
  std::vector<SpecItem> found;
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    const Composite* child = as_composite(spec);
    const bool is_listed = child == nullptr || !options.leaves_only;
    const bool comes_last = options.order == WalkOrder::ChildrenFirst;
    if (is_listed && !comes_last) found.push_back({.path = key, .spec = spec});
    if (child != nullptr && options.nested) {
      for (SpecItem& item : child->items(options))
        found.push_back({.path = Path(key) / item.path, .spec = std::move(item.spec)});
    }
    if (is_listed && comes_last) found.push_back({.path = key, .spec = spec});
  });
  return found;
}

std::vector<SpecItem> Composite::specified_leaves() const {
  std::vector<SpecItem> found = leaves();
  std::erase_if(found, [](const SpecItem& leaf) { return !leaf.spec; });
  return found;
}

Ref<Spec> Composite::fitted(const Key& key, Ref<Spec> spec) const {
  if (!spec) return spec;
  if (const Composite* child = as_composite(spec)) {
    const auto is_this = [&](const SpecItem& item) { return item.spec.get() == this; };
    if (child == this || std::ranges::any_of(child->items({.nested = true}), is_this)) {
      fail(ErrorKind::Value, "Composite: entry ", Path(key), " would make the spec contain itself");
    }
    if (child->shape_.size() < shape_.size() && has_prefix(shape_, child->shape_)) {
      spec = clone(spec);
      as_composite(spec)->set_shape(shape_);
    }
  }
  if (!has_prefix(spec->shape(), shape_)) {
    fail(ErrorKind::Value, "Composite: entry ", Path(key), " has shape ",
         c10::IntArrayRef(spec->shape()), ", which does not start with ", c10::IntArrayRef(shape_));
  }
  spec = to(spec, {.device = device_});
  if (as_composite(spec) == nullptr) spec->pin(shape_.size());
  return spec;
}

void Composite::prepare_change(const Path& path) const {
  if (locked_)
    fail(ErrorKind::Runtime, "Composite: cannot change entry ", path,
         " of a locked spec. Call unlock_() first.");
  if (watched_) ++changes_of_watched_specs;
}

void Composite::put(const Key& key, Ref<Spec> spec) {
  if (const auto place = place_of(key); place != entries_.end()) {
    // Erasing nothing gives the same place as a mutable iterator.
    std::swap(entries_.erase(place, place)->second, spec);
    return;
  }
  entries_.emplace_back(key, std::move(spec));
  constexpr size_t kMostScanned = 16;
  if (places_.empty() && entries_.size() <= kMostScanned) return;
  for (auto place = entries_.cend(); places_.size() < entries_.size();) {
    --place;
    places_.emplace(place->first.id(), place);
  }
}

void Composite::set(const Path& path, Ref<Spec> spec) {
  if (path.empty() || path.size() > kMaxDepth)
    fail(ErrorKind::Key, "Composite: a key needs 1 to ", kMaxDepth, " parts");
  if (path.size() > 1) {
    const Ref<Spec>* found = find(path.front());
    const Ref<Spec> child =
        found != nullptr && *found ? *found : make_ref<Composite>(shape_, device_);
    if (as_composite(child) == nullptr) {
      fail(ErrorKind::Value, "Composite: there can be no entry ", path, ", because ",
           Path(path.front()), " is a leaf");
    }
    const bool is_new = found == nullptr || !*found;
    as_composite(child)->set(Path(PathRef(path).slice(1)), std::move(spec));
    if (!is_new) return;
    spec = child;
  }
  prepare_change(path);
  put(path.front(), fitted(path.front(), std::move(spec)));
}

Ref<Spec> Composite::pop(const Path& path) {
  Ref<Spec> removed = at(path);
  Composite* parent = path.size() == 1 ? this : as_composite(*find(path.parent()));
  parent->prepare_change(path);
  const auto place = parent->place_of(path.back());
  parent->places_.erase(path.back().id());
  parent->entries_.erase(place);
  return removed;
}

void Composite::plan_update(const Composite& other,
                            std::vector<std::pair<Ref<Composite>, Entry>>& plan) {
  other.for_each([&](const Key& key, const Ref<Spec>& spec) {
    const Ref<Spec>* own = find(key);
    if (own != nullptr && as_composite(*own) != nullptr && as_composite(spec) != nullptr) {
      return as_composite(*own)->plan_update(*as_composite(spec), plan);
    }
    prepare_change(key);
    plan.emplace_back(Ref(this), Entry(key, fitted(key, spec)));
  });
}

void Composite::update(const Composite& other) {
  std::vector<std::pair<Ref<Composite>, Entry>> plan;
  plan_update(other, plan);
  for (auto& [parent, entry] : plan) parent->put(entry.first, std::move(entry.second));
}

void Composite::set_shape(c10::IntArrayRef shape) {
  if (locked_)
    fail(ErrorKind::Runtime,
         "Composite: cannot change the shape of a locked spec. Call unlock_() first.");
  const Ref<Composite> resized = make_ref<Composite>(shape, device_);
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    const bool has_no_leaves =
        as_composite(spec) != nullptr && as_composite(spec)->leaves().empty();
    Ref<Spec> entry = has_no_leaves && !has_prefix(spec->shape(), shape) ? clone(spec) : spec;
    if (entry != spec) as_composite(entry)->set_shape(shape);
    resized->set(key, std::move(entry));
  });
  if (watched_) ++changes_of_watched_specs;
  shape_ = resized->shape_;
  names_ = Names(names_.list(shape_.size()));
  std::swap(entries_, resized->entries_);
  std::swap(places_, resized->places_);
}

void Composite::clear_device() {
  for_each([](const Key&, const Ref<Spec>& spec) {
    if (Composite* child = as_composite(spec)) child->clear_device();
  });
  if (watched_) ++changes_of_watched_specs;
  device_.reset();
}

void Composite::set_names(std::vector<Name> names) {
  const size_t rank = shape_.size();
  if (names.size() != rank) {
    fail(ErrorKind::Value, "Composite: got ", names.size(), " names for the shape ",
         c10::IntArrayRef(shape_));
  }
  const Names head(std::move(names));
  // Compute all before setting any, since a name may clash with one in a nested Composite.
  std::vector<std::pair<Ref<Spec>, Names>> plan{{Ref<Spec>(this), head}};
  for (const SpecItem& item : items({.nested = true})) {
    if (const Composite* child = as_composite(item.spec))
      plan.emplace_back(item.spec, child->names_.with_head(rank, head, rank));
  }
  for (const auto& [level, own] : plan) as_composite(level)->names_ = own;
}

void Composite::set_locked(bool locked) {
  for_each([&](const Key&, const Ref<Spec>& spec) {
    if (Composite* child = as_composite(spec)) child->set_locked(locked);
  });
  locked_ = locked;
}

void Composite::for_each_child(c10::function_ref<void(Spec&)> action) const {
  for_each([&](const Key&, const Ref<Spec>& spec) {
    if (spec) action(*spec);
  });
}

void Composite::watch() {
  for_each([](const Key&, const Ref<Spec>& spec) {
    if (Composite* child = as_composite(spec)) return child->watch();
    if (spec) spec->freeze();
  });
  watched_ = true;
}

uint64_t Composite::epoch() { return changes_of_watched_specs.load(std::memory_order_relaxed); }

void Composite::visit(Visitor visitor) const {
  for (const Entry& entry : entries_) {
    if (entry.second) entry.second->visit_as_child(visitor);
  }
  tag_.visit(visitor);
}

void Composite::clear() {
  places_.clear();
  const std::list<Entry> dropped = std::exchange(entries_, {});
  set_tag({});
}

Ref<Composite> composite(c10::ArrayRef<SpecItem> entries, c10::IntArrayRef shape,
                         std::optional<at::Device> device) {
  Ref<Composite> result = make_ref<Composite>(shape, device);
  for (const SpecItem& entry : entries) result->set(entry.path, entry.spec);
  return result;
}

}  // namespace tensorgrove
