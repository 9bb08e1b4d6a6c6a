#include "tensorgrove/print/html.h"

#include "tensorgrove/print/repr.h"
#include "tensorgrove/print/tree.h"

namespace tensorgrove {
namespace {

/// More entries than this in one container would only slow the page.
constexpr size_t kMaxShown = 200;

std::string label(const std::string& key, const std::string& details) {
  return c10::str("<b>", escape_html(key), R"(</b> <span style="opacity:.7">)",
                  escape_html(details), "</span>");
}

std::string leaf_details(const PrintTree& leaf) {
  if (!leaf.value.defined()) return "None";
  if (leaf.value.is_node())
    return c10::str(ShapeRef(leaf.shape), " ", preview(leaf.value.node()),
                    leaf.is_first_of_stack ? ", ..." : "");
  const Tensor& tensor = leaf.value.tensor();
  return c10::str(dtype_name(tensor.scalar_type()), " ", ShapeRef(leaf.shape), " ", tensor.device(),
                  tensor.requires_grad() ? ", requires grad" : "");
}

void add_node(std::string& html, const PrintTree& node, const std::string& key, bool is_open) {
  const Header& header = node.value.node()->header;
  std::string details = c10::str(node.class_name(), " ", ShapeRef(node.shape));
  if (header.device) details += " " + header.device->str();
  for (const Name& name :
       header.names.empty() ? std::vector<Name>() : header.names.list(node.shape.size()))
    details += " " + name.value_or("_");
  html += c10::str(is_open ? "<details open>" : "<details>", "<summary>", label(key, details),
                   R"(</summary><div style="margin-left:1.5em">)");
  const auto add_all = [&](const std::vector<PrintTree>& children, const char* prefix) {
    for (size_t at = 0; at < std::min(children.size(), kMaxShown); ++at) {
      const PrintTree& child = children[at];
      if (child.value.is_nested())
        add_node(html, child, prefix + child.key, /*is_open=*/false);
      else
        html += "<div>" + label(child.key, leaf_details(child)) + "</div>";
    }
    if (children.size() > kMaxShown)
      html += c10::str("<div>and ", children.size() - kMaxShown, " more</div>");
  };
  add_all(node.children, "");
  add_all(node.exclusive, "only in member ");
  html += "</div></details>";
}

}  // namespace

std::string to_html(const TensorDict& td) {
  std::string html = R"(<div style="font-family:monospace">)";
  if (Value(td).is_nested())
    add_node(html, make_print_tree(td), "", /*is_open=*/true);
  else
    html += escape_html(repr(td));
  return html + "</div>";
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
