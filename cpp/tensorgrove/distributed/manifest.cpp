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

/// `key` in quotes, without the characters that part the fields and lines of a manifest.
std::string quoted(const Key& key) {
  constexpr std::string_view kSpecial = "\t\n\"\\";
  constexpr std::string_view kEscaped = "tn\"\\";
  std::string text = "\"";
  for (const char letter : key.text()) {
    const size_t special = kSpecial.find(letter);
    if (special != std::string_view::npos) text += '\\';
    text += special == std::string_view::npos ? letter : kEscaped[special];
  }
  return text + '"';
}

std::string listed(c10::IntArrayRef numbers) {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return text;
}

/// The steps from the root to a piece.
struct Route {
  std::string steps;
  size_t count = 0;

  Route then(const std::string& step) const {
    return {.steps = count == 0 ? step : steps + ", " + step, .count = count + 1};
  }
  std::string label() const { return count == 1 ? steps : "(" + steps + ")"; }
};

class Inventory {
 public:
  explicit Inventory(const char* op) : op_(op) {}

  void add_node(const Route& route, const Trail& trail, const TensorDict& td) {
    if (td->kind() == Node::Kind::NonTensor) {
      pieces.push_back({.label = route.label(), .value = td});
    } else if (td->is_store()) {
      add_node(route, trail, as_store(td).read(Path(), Copy::ReadOnly));
    } else if (td->is_lazy()) {
      const Lazy lazy(td);
      for (size_t at = 0; at < lazy.size(); ++at)
        add_node(route.then(c10::str("member ", at, " along dim ", lazy.dim())), trail, lazy[at]);
    } else {
      add_entries(route, trail, Entries(td->entries()));
    }
  }

  std::vector<Piece> pieces;

 private:
  void add_entries(const Route& route, const Trail& trail, const Entries& entries) {
    std::vector<size_t> slots(entries.size());
    std::iota(slots.begin(), slots.end(), 0);
    std::ranges::sort(slots, {}, [&](size_t at) -> auto& { return entries.key(at).text(); });
    for (const size_t at : slots) {
      const Route next = route.then(quoted(entries.key(at)));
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

  /// Offsets never travel: other tensors may share them, so the lengths of the rows must agree.
  void add_rows(const Route& route, const Tensor& tensor) {
    const Tensors parts = leaf::parts_of(tensor);
    const bool rows_adjoin = parts.size() == 2;
    if (!rows_adjoin) {
      size_t at = 0;
      for (const Tensor& row : leaf::rows_of(tensor))
        add_tensor(route.then(c10::str("row ", at++)), row);
      return;
    }
    const Tensor offsets = parts[1].to(at::kCPU, at::kLong);
    const Tensor lengths = offsets.diff();
    const Tensor values = parts[0].slice(leaf::jagged_dim(tensor) - 1, offsets[0].item().toLong(),
                                         offsets[-1].item().toLong());
    const c10::IntArrayRef each(lengths.const_data_ptr<int64_t>(), lengths.numel());
    add_tensor(route, values, " in jagged rows of " + listed(each));
  }

  void add_tensor(const Route& route, const Tensor& tensor, std::string remark = {}) {
    const bool is_wrapper = tensor.key_set().has(c10::DispatchKey::Python);
    if (is_wrapper || tensor.is_meta() || tensor.is_quantized() ||
        !(tensor.has_storage() || tensor.is_sparse())) {
      fail(ErrorKind::Type, op_, ": entry ", route.label(), " is not a plain tensor with data");
    }
    if (tensor.is_sparse()) {
      pieces.push_back({.label = route.label(), .value = tensor, .remark = ", sparse,"});
      return;
    }
    pieces.push_back({.label = route.label(),
                      .value = router_.direct(tensor) ? tensor : tensor.detach(),
                      .remark = std::move(remark)});
  }

  const char* op_;
  leaf::Router router_;
};

/// Takes from `text` what precedes `separator`, and that too.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + separator.size()));
  return taken;
}

struct Form {
  std::string_view type;
  std::string_view shape;

  std::vector<std::string_view> sizes_but_ones() const {
    std::vector<std::string_view> sizes;
    for (std::string_view rest = shape; !rest.empty();) {
      if (const std::string_view size = take_until(rest, ", "); size != "1") sizes.push_back(size);
    }
    return sizes;
  }
  bool fits(const Form& other) const {
    return type == other.type && sizes_but_ones() == other.sizes_but_ones();
  }
  std::string text() const {
    constexpr size_t kLongest = 100;
    return c10::str(type.substr(0, kLongest), type.size() > kLongest ? "..." : "", " of shape [",
                    shape, "]");
  }
};

using Forms = std::map<std::string_view, Form>;

Forms parsed(std::string_view manifest) {
  Forms forms;
  while (!manifest.empty()) {
    Form& form = forms[take_until(manifest, "\t")];
    form.type = take_until(manifest, "\t");
    form.shape = take_until(manifest, "\n");
  }
  return forms;
}

/// A clause on the first entry that only `owner` has, if there is one.
std::string surplus(const Party& owner, const Forms& own, const Party& other, const Forms& others) {
  for (const auto& [label, form] : own) {
    if (!others.contains(label))
      return c10::str(owner.name, " has the entry ", label, ", which ", other.name, " lacks");
  }
  return {};
}

}  // namespace

std::vector<Piece> pieces_of(const char* op, const TensorDict& td) {
  const c10::NoGradGuard no_grad;
  Inventory inventory(op);
  inventory.add_node({}, {}, td);
  return std::move(inventory.pieces);
}

std::string manifest(c10::ArrayRef<Piece> pieces) {
  std::string text;
  for (const auto& [label, value, remark] : pieces) {
    text.append(label).append("\t");
    text.append(value.is_tensor() ? dtype_name(value.tensor().scalar_type()) : "non-tensor data");
    text.append(remark).append("\t").append(listed(pinned(value.shape()))).append("\n");
  }
  return text;
}

void check_agreement(const char* op, const Party& first, const Party& second, Labels labels) {
  if (first.manifest == second.manifest) return;
  const Forms firsts = parsed(first.manifest);
  const Forms seconds = parsed(second.manifest);
  if (labels == Labels::Same) {
    const std::string one = surplus(first, firsts, second, seconds);
    const std::string other = surplus(second, seconds, first, firsts);
    if (!one.empty() || !other.empty())
      fail(ErrorKind::Runtime, op, ": ", one, one.empty() || other.empty() ? "" : "; ", other);
  }
  for (const auto& [label, form] : firsts) {
    const auto found = seconds.find(label);
    if (found == seconds.end() || form.fits(found->second)) continue;
    fail(ErrorKind::Runtime, op, ": entry ", label, " is ", form.text(), " on ", first.name,
         ", but ", found->second.text(), " on ", second.name);
  }
}

}  // namespace tensorgrove
