#include "tensorgrove/ops/repr.h"

#include <algorithm>
#include <array>

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

constexpr size_t kWidth = 80;
constexpr size_t kIndent = 4;

std::string sizes_text(ShapeRef sizes) { return "[" + c10::Join(",", sizes) + "]"; }

std::string short_dtype(at::ScalarType dtype) {
  using Abbreviation = std::pair<std::string_view, std::string_view>;
  constexpr std::array<Abbreviation, 5> kAbbreviations{
      {{"bfloat", "bf"}, {"float", "f"}, {"complex", "c"}, {"uint", "u"}, {"int", "i"}}};
  std::string name = dtype_name(dtype);
  for (const auto& [word, letters] : kAbbreviations) {
    if (name.starts_with(word)) return name.replace(0, word.size(), letters);
  }
  return name;
}

std::string device_text(const std::optional<at::Device>& device) {
  return device ? device->str() : "None";
}

/// A field as text, with the fields inside it if it is a container.
struct Field {
  std::string head;
  std::vector<Field> children;
  bool is_container = false;

  std::string one_line() const {
    if (!is_container) return head;
    std::string line = head + "{";
    for (size_t i = 0; i < children.size(); ++i)
      line += (i > 0 ? ", " : "") + children[i].one_line();
    return line + "}";
  }

  /// On one line if that leaves room for `trailing` more characters, else with a line for each
  /// child.
  std::string wrapped(size_t indent, size_t trailing) const {
    std::string text = one_line();
    if (children.empty() || indent + text.size() + trailing <= kWidth) return text;
    text = head + "{";
    for (size_t i = 0; i < children.size(); ++i) {
      const bool last = i + 1 == children.size();
      text += "\n" + std::string(indent + kIndent, ' ') +
              children[i].wrapped(indent + kIndent, last ? trailing + 1 : 1) + (last ? "}" : ",");
    }
    return text;
  }
};

Field describe_container(std::string head, const TensorDict& td, ClassNamer class_name,
                         const Trail& trail) {
  Field field{.head = std::move(head), .is_container = true};
  for (const auto& [path, value] : items(td)) {
    std::string text = path.front().text() + ": ";
    const ShapeRef features = value.shape().slice(std::min(td.dim(), value.shape().size()));
    if (value.is_nested()) {
      if (const Object& tag = value.node()->header.tag; tag && class_name) text += class_name(tag);
      if (!features.empty()) text += sizes_text(features);
      field.children.push_back(
          describe_container(text, value.node(), class_name, Trail(trail, path.front())));
      continue;
    }
    if (value.is_tensor()) {
      const at::Device device = value.tensor().device();
      text += short_dtype(value.tensor().scalar_type()) + sizes_text(features);
      if (!td->header.device && !device.is_cpu()) text += "@" + device.str();
    } else {
      const NonTensorNode& leaf = as_non_tensor(value.node());
      text += leaf.is_stack() ? "NonTensorStack" : leaf.front().type_name();
    }
    field.children.push_back({.head = std::move(text)});
  }
  std::ranges::sort(field.children, {}, &Field::head);
  return field;
}

std::string non_tensor_repr(const NonTensorNode& leaf) {
  constexpr size_t kMostShown = 8;
  const std::string tail = c10::str("batch_size=torch.Size(", ShapeRef(leaf.header.batch),
                                    "), device=", device_text(leaf.header.device), ")");
  if (!leaf.is_stack()) return c10::str("NonTensorData(data=", leaf.front().text(), ", ", tail);
  const std::vector<Object> objects = leaf.array().items();
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(objects.size(), kMostShown); ++i)
    shown.push_back(objects[i].text());
  if (objects.size() > kMostShown) shown.emplace_back("...");
  return c10::str("NonTensorStack([", c10::Join(", ", shown), "], ", tail);
}

}  // namespace

std::string repr(const TensorDict& td, ClassNamer class_name) {
  if (td->kind() == Node::Kind::NonTensor) return non_tensor_repr(as_non_tensor(td));
  const Header header = td->header;
  std::string head = header.tag && class_name ? class_name(header.tag) : "TensorDict";
  head += "(batch_size=" + sizes_text(header.batch);
  if (header.device) head += ", device=" + header.device->str();
  return describe_container(head + ", fields=", td, class_name, Trail()).wrapped(0, 1) + ")";
}

std::ostream& operator<<(std::ostream& out, const TensorDict& td) { return out << repr(td); }

}  // namespace tensorgrove
