#include "tensorgrove/distributed/manifest.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove {
namespace {

/// `key` in quotes, with the tabs and newlines that delimit a manifest escaped.
std::string quoted(const Key& key) {
  constexpr std::string_view kSpecial = "\t\n\"\\";
  constexpr std::string_view kEscaped = "tn\"\\";
  std::string text = "\"";
  for (const char character : key.text()) {
    const size_t special = kSpecial.find(character);
    if (special != std::string_view::npos) text += '\\';
    text += special == std::string_view::npos ? character : kEscaped[special];
  }
  return text + '"';
}

std::string listed(c10::IntArrayRef numbers) {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return text;
}

/// The keys and member positions from the root to a leaf.
struct Location {
  std::string steps;
  size_t count = 0;

  Location then(const std::string& step) const {
    return {.steps = count == 0 ? step : steps + ", " + step, .count = count + 1};
  }
  std::string label() const { return count == 1 ? steps : "(" + steps + ")"; }
};

class ItemCollector {
 public:
  explicit ItemCollector(const char* op) : op_(op) {}

  void add_node(const Location& location, const Trail& trail, const TensorDict& td) {
    if (td->kind() == Node::Kind::NonTensor) {
      items.push_back({.label = location.label(), .value = td});
    } else if (td->is_store()) {
      add_node(location, trail, as_store(td).read(Path(), Copy::ReadOnly));
    } else if (td->is_lazy()) {
      const Lazy lazy(td);
      for (size_t at = 0; at < lazy.size(); ++at)
        add_node(location.then(c10::str("member ", at, " along dim ", lazy.dim())), trail,
                 lazy[at]);
    } else {
      add_entries(location, trail, Entries(td->entries()));
    }
  }

  std::vector<ManifestItem> items;

 private:
  void add_entries(const Location& location, const Trail& trail, const Entries& entries) {
    std::vector<size_t> slots(entries.size());
    std::iota(slots.begin(), slots.end(), 0);
    std::ranges::sort(slots, {}, [&](size_t at) -> auto& { return entries.key(at).text(); });
    for (const size_t at : slots) {
      const Location next = location.then(quoted(entries.key(at)));
      const Value& value = entries.value(at);
      if (value.is_node()) {
        add_node(next, Trail(trail, entries.key(at)), value.node());
      } else if (value.tensor().is_nested()) {
        add_rows(next, value.tensor());
      } else {
        add_tensor(next, value.tensor());
      }
    }
  }

  /// Offsets are never sent, since other tensors may share them. So row lengths must agree.
  void add_rows(const Location& location, const Tensor& tensor) {
    const Tensors parts = leaf::parts_of(tensor);
    const bool rows_adjoin = parts.size() == 2;
    if (!rows_adjoin) {
      size_t at = 0;
      for (const Tensor& row : leaf::rows_of(tensor))
        add_tensor(location.then(c10::str("row ", at++)), row);
      return;
    }
    const Tensor offsets = parts[1].to(at::kCPU, at::kLong);
    const Tensor lengths = offsets.diff();
    const Tensor values = parts[0].slice(leaf::jagged_dim(tensor) - 1, offsets[0].item().toLong(),
                                         offsets[-1].item().toLong());
    const c10::IntArrayRef each(lengths.const_data_ptr<int64_t>(), lengths.numel());
    add_tensor(location, values, " in jagged rows of " + listed(each));
  }

  void add_tensor(const Location& location, const Tensor& tensor, std::string detail = {}) {
    const bool is_wrapper = tensor.key_set().has(c10::DispatchKey::Python);
    if (is_wrapper || tensor.is_meta() || tensor.is_quantized() ||
        !(tensor.has_storage() || tensor.is_sparse())) {
      fail(ErrorKind::Type, op_, ": entry ", location.label(), " is not a plain tensor with data");
    }
    const bool keeps = tensor.is_sparse() || router_.direct(tensor);
    items.push_back({.label = location.label(),
                     .value = keeps ? tensor : tensor.detach(),
                     .detail = tensor.is_sparse() ? ", sparse," : std::move(detail)});
  }

  const char* op_;
  leaf::Router router_;
};

/// Removes and returns the text before `separator`, and drops the separator too.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + separator.size()));
  return taken;
}

struct LeafType {
  std::string_view type;
  std::string_view shape;

  std::vector<std::string_view> sizes_but_ones() const {
    std::vector<std::string_view> sizes;
    for (std::string_view rest = shape; !rest.empty();) {
      if (const std::string_view size = take_until(rest, ", "); size != "1") sizes.push_back(size);
    }
    return sizes;
  }
  bool fits(const LeafType& other) const {
    return type == other.type && sizes_but_ones() == other.sizes_but_ones();
  }
  std::string text() const {
    constexpr size_t kLongest = 100;
    return c10::str(type.substr(0, kLongest), type.size() > kLongest ? "..." : "", " of shape [",
                    shape, "]");
  }
};

using LeafTypes = std::map<std::string_view, LeafType>;

LeafTypes parsed(std::string_view manifest) {
  LeafTypes leaf_types;
  while (!manifest.empty()) {
    LeafType& leaf_type = leaf_types[take_until(manifest, "\t")];
    leaf_type.type = take_until(manifest, "\t");
    leaf_type.shape = take_until(manifest, "\n");
  }
  return leaf_types;
}

/// An error message for the first entry that only `owner` has. Empty if there is none.
std::string surplus(const Peer& owner, const LeafTypes& own, const Peer& other,
                    const LeafTypes& others) {
  for (const auto& [label, leaf_type] : own) {
    if (!others.contains(label))
      return c10::str(owner.name, " has the entry ", label, ", which ", other.name, " lacks");
  }
  return {};
}

}  // namespace

std::vector<ManifestItem> manifest_items(const char* op, const TensorDict& td) {
  const c10::NoGradGuard no_grad;
  ItemCollector collector(op);
  collector.add_node({}, {}, td);
  return std::move(collector.items);
}

std::string manifest(c10::ArrayRef<ManifestItem> items) {
  std::string text;
  for (const auto& [label, value, detail] : items) {
    text.append(label).append("\t");
    text.append(value.is_tensor() ? dtype_name(value.tensor().scalar_type()) : "non-tensor data");
    text.append(detail).append("\t").append(listed(pinned(value.shape()))).append("\n");
  }
  return text;
}

void check_agreement(const char* op, const Peer& first, const Peer& second, Labels labels) {
  if (first.manifest == second.manifest) return;
  const LeafTypes firsts = parsed(first.manifest);
  const LeafTypes seconds = parsed(second.manifest);
  if (labels == Labels::Same) {
    const std::string one = surplus(first, firsts, second, seconds);
    const std::string other = surplus(second, seconds, first, firsts);
    if (!one.empty() || !other.empty())
      fail(ErrorKind::Runtime, op, ": ", one, one.empty() || other.empty() ? "" : "; ", other);
  }
  for (const auto& [label, leaf_type] : firsts) {
    const auto found = seconds.find(label);
    if (found == seconds.end() || leaf_type.fits(found->second)) continue;
    fail(ErrorKind::Runtime, op, ": entry ", label, " is ", leaf_type.text(), " on ", first.name,
         ", but ", found->second.text(), " on ", second.name);
  }
}

}  // namespace tensorgrove
