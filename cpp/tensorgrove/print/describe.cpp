#include "tensorgrove/print/describe.h"

#include <array>
#include <map>
#include <set>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/ragged.h"
#include "tensorgrove/print/html.h"

namespace tensorgrove {
namespace {

int64_t bytes_of(const Tensor& tensor) { return tensor.numel() * tensor.element_size(); }

/// Adds `tensor` to the statistics. `counted` is the number of elements in the mean so far.
void add_elements(LeafSummary& summary, int64_t& counted, const Tensor& tensor) {
  summary.elements += tensor.numel();
  summary.bytes += bytes_of(tensor);
  if (tensor.is_meta() || tensor.numel() == 0 || tensor.unsafeGetTensorImpl()->is_python_dispatch())
    return;
  Tensor values = tensor.detach();
  if (values.is_quantized()) values = values.dequantize();
  if (values.layout() != at::kStrided) values = values.to_dense();
  if (values.is_complex()) values = values.abs();
  // In chunks, so that a leaf which fills the memory needs no copy of its size.
  constexpr int64_t kChunk = 1 << 22;
  const bool is_exact = !values.is_floating_point() && values.scalar_type() != at::kUInt64;
  for (const Tensor& whole : values.flatten().split(kChunk)) {
    Tensor chunk = whole.cpu().to(is_exact ? at::kLong : at::kDouble);
    chunk = chunk.masked_select(chunk.isnan().logical_not());
    summary.nans += whole.numel() - chunk.numel();
    if (chunk.numel() == 0) continue;
    const at::Scalar least = chunk.min().item();
    const at::Scalar most = chunk.max().item();
    if (!summary.min || least.toDouble() < summary.min->toDouble()) summary.min = least;
    if (!summary.max || most.toDouble() > summary.max->toDouble()) summary.max = most;
    const double share =
        static_cast<double>(chunk.numel()) / static_cast<double>(counted + chunk.numel());
    summary.mean = (counted > 0 ? summary.mean.value_or(0) * (1 - share) : 0) +
                   (chunk.mean(at::kDouble).item().toDouble() * share);
    counted += chunk.numel();
  }
}

constexpr size_t kColumns = 8;
using Row = std::array<std::string, kColumns>;

std::string number_text(const std::optional<at::Scalar>& number) {
  if (!number) return "";
  std::ostringstream out;
  out.precision(4);
  number->isFloatingPoint() ? out << number->toDouble() : out << number->toLong();
  return out.str();
}

std::vector<Row> table_of(c10::ArrayRef<LeafSummary> summaries) {
  std::vector<Row> rows{{"key", "shape", "dtype", "size", "min", "max", "mean", "NaNs"}};
  for (const LeafSummary& own : summaries) {
    const bool is_tensor = own.dtype.has_value();
    rows.push_back({own.path.join("."), c10::str(ShapeRef(own.shape)), own.type_name,
                    is_tensor ? size_text(static_cast<double>(own.bytes)) : "",
                    number_text(own.min), number_text(own.max),
                    own.mean ? number_text(*own.mean) : "",
                    is_tensor ? std::to_string(own.nans) : ""});
  }
  return rows;
}

/// How many characters UTF-8 text has.
size_t width_of(const std::string& text) {
  return std::ranges::count_if(
      text, [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; });
}

int64_t add_up(const std::vector<Tensor>& tensors, Repeats repeats,
               int64_t (*amount)(const Tensor&)) {
  std::set<std::tuple<const void*, int64_t, int64_t>> seen;
  int64_t total = 0;
  for (const Tensor& tensor : tensors) {
    const bool has_place = tensor.has_storage() && !tensor.is_nested();
    const std::tuple<const void*, int64_t, int64_t> place{
        has_place ? static_cast<const void*>(tensor.storage().unsafeGetStorageImpl())
                  : tensor.unsafeGetTensorImpl(),
        has_place ? tensor.storage_offset() * tensor.element_size() : 0, tensor.numel()};
    if (repeats == Repeats::Count || seen.insert(place).second) total += amount(tensor);
  }
  return total;
}

TensorDict addresses(const TensorDict& td, bool of_storage, const Trail& trail) {
  Entries entries;
  if (td->is_lazy()) {
    const Lazy lazy(td);
    for (size_t at = 0; at < lazy.size(); ++at)
      entries.append(std::to_string(at), addresses(lazy[at], of_storage, trail));
  } else {
    entries = td->entries();
    for (size_t i = 0; i < entries.size(); ++i) {
      Value& value = entries.value(i);
      if (value.is_tensor()) {
        const Tensor tensor = leaf::parts_of(value.tensor()).front();
        value = aten::scalar_tensor(reinterpret_cast<int64_t>(of_storage ? tensor.storage().data()
                                                                         : tensor.const_data_ptr()),
                                    at::kLong);
      } else {
        value = value.is_nested()
                    ? addresses(value.node(), of_storage, Trail(trail, entries.key(i)))
                    : Value();
      }
    }
    entries.compact();
  }
  return make_node({.device = at::kCPU}, std::move(entries));
}

}  // namespace

std::vector<LeafSummary> describe(const TensorDict& td) {
  std::vector<LeafSummary> summaries;
  std::vector<int64_t> counted;
  std::map<std::vector<const void*>, size_t> places;
  for_each_stored(td, [&](const Trail& trail, const Value& value) {
    Path path = trail.path();
    std::vector<const void*> ids;
    for (const Key& key : path) ids.push_back(key.id());
    const auto [place, is_new] = places.try_emplace(std::move(ids), summaries.size());
    if (is_new) {
      LeafSummary summary{.shape = td.contains(path) ? item_shape(td, path) : Shape{kRagged}};
      summary.path = std::move(path);
      if (value.is_tensor()) summary.dtype = value.tensor().scalar_type();
      summary.type_name = summary.dtype ? dtype_name(*summary.dtype)
                                        : as_non_tensor(value.node()).front().type_name();
      summaries.push_back(std::move(summary));
      counted.push_back(0);
    }
    LeafSummary& summary = summaries[place->second];
    if (value.is_node()) {
      summary.elements += pinned(numel(value.shape())).front();
      return;
    }
    for (const Tensor& part :
         value.tensor().is_nested() ? leaf::rows_of(value.tensor()) : std::vector{value.tensor()})
      leaf::naming_entry("describe", trail,
                         [&] { add_elements(summary, counted[place->second], part); });
  });
  return summaries;
}

std::string to_text(c10::ArrayRef<LeafSummary> summaries) {
  constexpr size_t kFirstNumber = 3;
  const std::vector<Row> rows = table_of(summaries);
  std::array<size_t, kColumns> widths{};
  for (const Row& row : rows) {
    for (size_t at = 0; at < kColumns; ++at)
      widths.at(at) = std::max(widths.at(at), width_of(row.at(at)));
  }
  std::string text;
  for (const Row& row : rows) {
    if (!text.empty()) text += '\n';
    for (size_t at = 0; at < kColumns; ++at) {
      const std::string gap(widths.at(at) - width_of(row.at(at)), ' ');
      text += (at > 0 ? "  " : "") + (at < kFirstNumber ? row.at(at) + gap : gap + row.at(at));
    }
    text.erase(text.find_last_not_of(' ') + 1);
  }
  return text;
}

std::string to_html(c10::ArrayRef<LeafSummary> summaries) {
  std::string html = "<table>";
  const char* cell = "th";
  for (const Row& row : table_of(summaries)) {
    html += "<tr>";
    for (const std::string& text : row)
      html += c10::str("<", cell, ">", escape_html(text), "</", cell, ">");
    html += "</tr>";
    cell = "td";
  }
  return html + "</table>";
}

int64_t count_bytes(const TensorDict& td, Repeats repeats) {
  std::vector<Tensor> parts;
  for (const Tensor& tensor : tensors_of(td)) {
    std::ranges::copy(leaf::parts_of(tensor), std::back_inserter(parts));
    if (tensor.is_leaf() && tensor.grad().defined()) parts.push_back(tensor.grad());
  }
  return add_up(parts, repeats, bytes_of);
}

int64_t count_elements(const TensorDict& td, Repeats repeats) {
  std::vector<Tensor> tensors = tensors_of(td);
  for (Tensor& tensor : tensors) tensor = leaf::parts_of(tensor).front();
  return add_up(tensors, repeats, [](const Tensor& tensor) { return tensor.numel(); });
}

size_t depth(const TensorDict& td) {
  size_t deepest = 1;
  for_each_stored(
      td, [&](const Trail& trail, const Value&) { deepest = std::max(deepest, trail.depth()); });
  return deepest - 1;
}

TensorDict data_ptr(const TensorDict& td, bool of_storage) {
  return addresses(td, of_storage, Trail());
}

}  // namespace tensorgrove
