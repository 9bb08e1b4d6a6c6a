#include "tensorgrove/print/repr.h"

#include <algorithm>
#include <array>

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/ops/buffer.h"
#include "tensorgrove/print/tree.h"

namespace tensorgrove {
namespace {

constexpr size_t kWidth = 80;
constexpr size_t kIndent = 4;

/// torch's name for a dtype, abridged: "f32".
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

std::string sizes_text(ShapeRef sizes) { return "[" + c10::Join(",", sizes) + "]"; }

std::string device_text(const std::optional<at::Device>& device) {
  return device ? device->str() : "None";
}

const char* flag_text(bool flag) { return flag ? "True" : "False"; }

std::string non_tensor_repr(const TensorDict& td, ShapeRef batch) {
  const NonTensorNode& leaf = as_non_tensor(td);
  const std::string tail =
      c10::str("batch_size=torch.Size(", batch, "), device=", device_text(leaf.header.device), ")");
  if (leaf.is_stack()) return c10::str("NonTensorStack(", preview(td), ", ", tail);
  return c10::str(leaf.header.tag ? leaf.header.tag.class_name() : "NonTensorData",
                  "(data=", leaf.front().text(), ", ", tail);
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

Field compact_container(std::string head, const PrintTree& node, const PrintOptions& options) {
  Field field{.head = std::move(head), .is_container = true};
  for (const PrintTree& child : node.children) {
    std::string text = child.key + ": ";
    const Value& value = child.value;
    const bool has_rows = !value.is_tensor() || !leaf::is_unbatched(value.tensor());
    const ShapeRef features =
        has_rows ? ShapeRef(child.shape).slice(std::min(node.shape.size(), child.shape.size()))
                 : value.shape();
    if (value.is_nested()) {
      if (value.node()->header.tag || value.is_lazy()) text += child.class_name();
      if (!features.empty()) text += sizes_text(features);
      field.children.push_back(compact_container(text, child, options));
      continue;
    }
    if (value.is_tensor()) {
      const at::Device device = value.tensor().device();
      text += (options.show_dtype ? short_dtype(value.tensor().scalar_type()) : "") +
              sizes_text(features);
      if (options.show_device && !node.value.node()->header.device && !device.is_cpu())
        text += "@" + device.str();
    } else if (value.is_node()) {
      const NonTensorNode& leaf = as_non_tensor(value.node());
      text += leaf.is_stack() ? "NonTensorStack" : leaf.front().type_name();
    } else {
      text += "None";
    }
    field.children.push_back({.head = std::move(text)});
  }
  return field;
}

std::string compact_repr(const PrintTree& root, const PrintOptions& options) {
  const TensorDict& td = root.value.node();
  std::string head = root.class_name() + "(";
  if (options.show_batch_size) head += "batch_size=" + sizes_text(root.shape) + ", ";
  if (options.show_device && td->header.device) head += "device=" + td->header.device->str() + ", ";
  if (td->is_lazy() && tensorclass_of(td->header.tag) == nullptr)
    head += c10::str("stack_dim=", td->members()->dim, ", ");
  const Field fields = compact_container(head + "fields=", root, options);
  if (root.exclusive.empty()) return fields.wrapped(0, 1) + ")";
  Field exclusive{.head = ", exclusive_fields=", .is_container = true};
  for (const PrintTree& member : root.exclusive)
    exclusive.children.push_back(compact_container(member.key + ": ", member, options));
  const std::string text = fields.wrapped(0, exclusive.one_line().size() + 1);
  const size_t line = text.rfind('\n');
  const bool fits =
      text.size() - (line == std::string::npos ? 0 : line + 1) + exclusive.one_line().size() <
      kWidth;
  return text + (fits ? exclusive.one_line() : exclusive.wrapped(0, kWidth)) + ")";
}

/// `parts` on lines of their own, indented, with commas between them.
std::string block(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) {
    text += (text.empty() ? "\n" : ",\n") + std::string(kIndent, ' ');
    for (const char character : part)
      text += character == '\n' ? "\n" + std::string(kIndent, ' ') : std::string(1, character);
  }
  return text;
}

std::string detailed_tensor(const PrintTree& leaf, bool in_shared, const PrintOptions& options) {
  const Tensor& tensor = leaf.value.tensor();
  std::vector<std::string> fields;
  if (options.show_shape)
    fields.push_back(c10::str("shape=torch.Size(", ShapeRef(leaf.shape), ")"));
  if (options.show_field_device) fields.push_back(c10::str("device=", tensor.device()));
  if (options.show_dtype) fields.push_back("dtype=torch." + dtype_name(tensor.scalar_type()));
  if (options.show_field_is_shared)
    fields.push_back(c10::str("is_shared=", flag_text(in_shared || tensor.is_cuda())));
  if (options.show_grad)
    fields.push_back(c10::str("requires_grad=", flag_text(tensor.requires_grad())));
  if (options.show_is_contiguous)
    fields.push_back(c10::str("is_contiguous=", flag_text(tensor.is_contiguous())));
  if (options.show_is_view) fields.push_back(c10::str("is_view=", flag_text(tensor.is_view())));
  if (options.show_storage_size && tensor.has_storage())
    fields.push_back(c10::str("storage_size=", tensor.storage().sym_nbytes()));
  if (options.plain && !leaf.is_first_of_stack && !tensor.is_meta() && !tensor.is_complex() &&
      !tensor.is_nested() && tensor.numel() > 0) {
    const Tensor values = tensor.detach().to(at::kDouble);
    fields.push_back(c10::str("mean=", values.mean().item().toDouble(), ", std=",
                              values.std(/*unbiased=*/values.numel() > 1).item().toDouble()));
  }
  return "Tensor(" + c10::Join(", ", fields) + ")";
}

std::string detailed_repr(const PrintTree& node, const PrintOptions& options);

std::vector<std::string> detailed_fields(const PrintTree& node, const char* joint,
                                         const PrintOptions& options) {
  std::vector<std::string> fields;
  for (const PrintTree& child : node.children) {
    const Value& value = child.value;
    std::string text = "None";
    if (value.is_nested())
      text = detailed_repr(child, options);
    else if (value.is_tensor())
      text = detailed_tensor(child, is_shared(node.value.node()), options);
    else if (value.is_node())
      text = non_tensor_repr(value.node(), child.shape);
    fields.push_back(child.key + joint + text);
  }
  return fields;
}

std::string detailed_repr(const PrintTree& node, const PrintOptions& options) {
  const TensorDict& td = node.value.node();
  const bool has_fields = tensorclass_of(td->header.tag) != nullptr;
  std::vector<std::string> parts = detailed_fields(node, has_fields ? "=" : ": ", options);
  if (!has_fields) parts = {"fields={" + (parts.empty() ? "\n" : block(parts)) + "}"};
  if (td->is_lazy() && !has_fields) {
    std::vector<std::string> members;
    members.reserve(node.exclusive.size());
    for (const PrintTree& member : node.exclusive)
      members.push_back(member.key + " ->" + block(detailed_fields(member, ": ", options)));
    parts.push_back("exclusive_fields={" + (members.empty() ? "\n" : block(members)) + "}");
  }
  if (options.show_batch_size)
    parts.push_back(c10::str("batch_size=torch.Size(", ShapeRef(node.shape), ")"));
  if (options.show_device) parts.push_back("device=" + device_text(td->header.device));
  if (options.show_is_shared) parts.push_back(c10::str("is_shared=", flag_text(is_shared(td))));
  if (td->is_lazy() && !has_fields) parts.push_back(c10::str("stack_dim=", td->members()->dim));
  return node.class_name() + "(" + block(parts) + ")";
}

}  // namespace

std::string preview(const TensorDict& non_tensor) {
  constexpr size_t kMaxShown = 8;
  constexpr size_t kLongest = 200;
  const auto shortened = [](const Object& object) {
    std::string text = object.text();
    if (text.size() <= kLongest) return text;
    size_t end = kLongest;
    while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80U)
      --end;  // between characters
    return text.substr(0, end) + "...";
  };
  const NonTensorNode& leaf = as_non_tensor(non_tensor);
  if (!leaf.is_stack()) return shortened(leaf.front());
  const std::vector<Object> objects = leaf.array().items();
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(objects.size(), kMaxShown); ++i)
    shown.push_back(shortened(objects[i]));
  if (objects.size() > kMaxShown) shown.emplace_back("...");
  return "[" + c10::Join(", ", shown) + "]";
}

std::string repr(const TensorDict& td, const PrintOptions& options) {
  if (td->kind() == Node::Kind::NonTensor) return non_tensor_repr(td, td.batch_size());
  return (options.compact ? compact_repr : detailed_repr)(make_print_tree(td, options.in_order),
                                                          options);
}

std::ostream& operator<<(std::ostream& out, const TensorDict& td) { return out << repr(td); }

}  // namespace tensorgrove
