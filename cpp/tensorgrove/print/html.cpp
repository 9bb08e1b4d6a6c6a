#include "tensorgrove/print/html.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/print/repr.h"
#include "tensorgrove/print/tree.h"

namespace tensorgrove {
namespace {

/// More entries than this in one container would only slow the page.
constexpr size_t kMaxShown = 200;
constexpr int64_t kFirstValues = 6;
/// How many levels start unfolded. A rollout's "next" is on the second.
constexpr size_t kOpenLevels = 2;
/// In characters.
constexpr size_t kIndent = 2;

/// One line of the view, and those that fold under it.
struct Row {
  std::string key;
  /// The shape, the dtype or class, and the size.
  std::array<std::string, 3> cells;
  std::string rest;
  bool is_container = false;
  std::vector<Row> children;
  size_t hidden = 0;
};

/// The leaves that a store's outline gives are placeholders.
bool is_outline(const TensorDict& td) {
  return td->is_store() || (td->is_lazy() && std::ranges::any_of(Lazy(td).members(), is_outline));
}

/// The first elements in row-major order, on the CPU. No other element is read.
Tensor first_elements(Tensor tensor) {
  int64_t needed = kFirstValues;
  for (int64_t dim = tensor.dim() - 1; dim >= 0; --dim) {
    const int64_t size = tensor.size(dim);
    tensor = tensor.narrow(dim, 0, std::min(size, needed));
    needed = (needed + size - 1) / size;
  }
  return tensor.cpu().flatten().slice(0, 0, kFirstValues);
}

std::string first_values(const Tensor& tensor) {
  if (tensor.is_meta() || tensor.is_nested() || tensor.layout() != at::kStrided ||
      tensor.unsafeGetTensorImpl()->is_python_dispatch() || tensor.numel() == 0)
    return "";
  std::ostringstream out;
  out.precision(4);
  try {
    const Tensor first = first_elements(tensor.detach());
    for (int64_t at = 0; at < first.numel(); ++at) {
      const at::Scalar number = first[at].item();
      if (at > 0) out << ", ";
      if (number.isBoolean())
        out << (number.toBool() ? "True" : "False");
      else if (number.isComplex())
        out << number.toComplexDouble();
      else if (number.isFloatingPoint())
        out << number.toDouble();
      else if (first.scalar_type() == at::kUInt64)
        out << number.toUInt64();
      else
        out << number.toLong();
    }
  } catch (const c10::Error&) {
    return "";  // Such as a tensor inside vmap, or one of packed bits.
  }
  return out.str() + (tensor.numel() > kFirstValues ? ", ..." : "");
}

Row leaf_row(const PrintTree& leaf, bool has_values) {
  Row row{.key = leaf.key, .rest = "None"};
  if (!leaf.value.defined()) return row;
  row.cells[0] = c10::str(ShapeRef(leaf.shape));
  if (leaf.value.is_node()) {
    row.cells[1] = "non-tensor";
    row.rest = has_values ? preview(leaf.value.node()) : "";
  } else {
    const Tensor& tensor = leaf.value.tensor();
    row.cells[1] = dtype_name(tensor.scalar_type());
    if (!tensor.is_cpu()) row.cells[1] += " " + tensor.device().str();
    if (tensor.requires_grad()) row.cells[1] += ", requires grad";
    if (const auto count = is_ragged(leaf.shape) ? std::nullopt : numel(leaf.shape).maybe_as_int())
      row.cells[2] = size_text(static_cast<double>(*count) * tensor.element_size());
    row.rest = has_values ? first_values(tensor) : "";
  }
  if (leaf.is_first_of_stack && !row.rest.empty()) row.rest = "member 0: " + row.rest;
  return row;
}

Row container_row(const PrintTree& node, std::string key, bool has_values) {
  const Header& header = node.value.node()->header;
  Row row{.key = std::move(key),
          .cells = {c10::str(ShapeRef(node.shape)), node.class_name()},
          .is_container = true};
  if (header.device) row.cells[1] += " " + header.device->str();
  if (!header.names.empty()) {
    row.rest = "names:";
    for (const Name& name : header.names.list(node.shape.size()))
      row.rest += " " + name.value_or("_");
  }
  has_values = has_values && !is_outline(node.value.node());
  const auto add_all = [&](const std::vector<PrintTree>& children, const char* prefix) {
    const size_t shown = std::min(children.size(), kMaxShown);
    for (const PrintTree& child : c10::ArrayRef(children.data(), shown)) {
      row.children.push_back(child.value.is_nested()
                                 ? container_row(child, prefix + child.key, has_values)
                                 : leaf_row(child, has_values));
    }
    row.hidden += children.size() - shown;
  };
  add_all(node.children, "");
  add_all(node.exclusive, "only in member ");
  return row;
}

/// At least the columns that UTF-8 text takes: characters of three bytes or more may be wide.
size_t columns_of(std::string_view text) {
  size_t columns = 0;
  for (const unsigned char byte : text) columns += byte >= 0xE0 ? 2 : (byte & 0xC0U) != 0x80U;
  return columns;
}

/// Writes rows with their cells in columns. Those are placed from the left edge of the whole view,
/// so that neither a key's indent nor its font moves them.
class Page {
 public:
  explicit Page(const Row& root) {
    const Row heading{.cells = {"shape", "dtype", "size"}, .rest = "first values"};
    measure(heading, 0);
    measure(root, 0);
    html_ = R"(<div style="font-family:monospace;white-space:pre;position:relative;)"
            R"(overflow-x:auto;line-height:1.5"><div style="opacity:.6">key)" +
            cells(heading) + "</div>";
    add(root, 0);
  }

  std::string html() const { return html_ + "</div>"; }

 private:
  void measure(const Row& row, size_t level) {
    // The marker of a container takes about as much as an indent.
    key_width_ = std::max(key_width_, ((level + 2) * kIndent) + columns_of(row.key));
    for (size_t at = 0; at < widths_.size(); ++at)
      widths_.at(at) = std::max(widths_.at(at), columns_of(row.cells.at(at)));
    for (const Row& child : row.children) measure(child, level + 1);
  }

  std::string cells(const Row& row) const {
    const auto gap = [&](size_t at) {
      return std::string(widths_.at(at) - columns_of(row.cells.at(at)) + 2, ' ');
    };
    const auto& [shape, dtype, size] = row.cells;
    return c10::str(R"(<span style="position:absolute;left:)", key_width_, R"(ch"> )",
                    escape_html(shape + gap(0) + dtype + gap(1) + gap(2).substr(2) + size),
                    R"(  <span style="opacity:.7">)", escape_html(on_one_line(row.rest)),
                    "</span></span>");
  }

  static std::string on_one_line(std::string text) {
    std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\r'; }, ' ');
    return text;
  }

  void add(const Row& row, size_t level) {
    const std::string line = "<b>" + escape_html(on_one_line(row.key)) + "</b>" + cells(row);
    if (!row.is_container) {
      html_ += "<div>" + line + "</div>";
      return;
    }
    html_ += c10::str(level < kOpenLevels ? "<details open>" : "<details>",
                      R"(<summary style="display:list-item;cursor:pointer">)", line,
                      R"(</summary><div style="margin-left:)", kIndent, R"(ch">)");
    for (const Row& child : row.children) add(child, level + 1);
    if (row.hidden > 0) html_ += c10::str("<div>and ", row.hidden, " more</div>");
    html_ += "</div></details>";
  }

  size_t key_width_ = 0;
  std::array<size_t, 3> widths_{};
  std::string html_;
};

}  // namespace

std::string to_html(const TensorDict& td) {
  if (!Value(td).is_nested())
    return R"(<div style="font-family:monospace">)" + escape_html(repr(td)) + "</div>";
  return Page(container_row(make_print_tree(td), "", /*has_values=*/true)).html();
}

std::string size_text(double bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  double size = bytes;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  std::ostringstream out;
  out.precision(unit == 0 ? 0 : 1);
  out << std::fixed << size << ' ' << kUnits.at(unit);
  return out.str();
}

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    if (std::string_view("&<>\"'").find(character) == std::string_view::npos)
      escaped += character;
    else
      escaped += c10::str("&#", static_cast<int>(character), ";");
  }
  return escaped;
}

}  // namespace tensorgrove
