#include "containers/bind.h"
#include "tensorgrove/leaf/route.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/print/describe.h"
#include "tensorgrove/print/html.h"
#include "tensorgrove/print/repr.h"
#include "tensorgrove/storage/mmap.h"

namespace tensorgrove::python {
namespace {

struct DictOptions {
  bool retain_none = true;
  /// The method that converts each tensor, "numpy" or "tolist". Null leaves them as tensors.
  const char* converter = nullptr;
  /// Whether a nested container with more batch dimensions becomes lists of dicts.
  bool lists_first = false;
  bool converts_nodes = true;
};

const char* as_converter(nb::handle convert) {
  if (convert.equal(nb::str("numpy"))) return "numpy";
  return is_true(convert) ? "tolist" : nullptr;
}

nb::object to_rows(const TensorDict& td, const DictOptions& options, const Trail& trail);

nb::object to_dict(const TensorDict& td, const DictOptions& options, const Trail& trail) {
  if (!Value(td).is_nested()) return plain_objects(td);
  nb::dict dict;
  const Entries entries = entries_of("to_dict", td, trail);
  for (size_t i = 0; i < entries.size(); ++i) {
    const Value& value = entries.value(i);
    const Trail here(trail, entries.key(i));
    nb::object item = value.is_tensor()
                          ? to_python(value)
                          : (options.lists_first && value.is_nested() ? to_rows : to_dict)(
                                value.node(), options, here);
    if (value.is_tensor() && options.converter != nullptr) {
      const bool is_ready =
          leaf::Router().direct(value.tensor()) && storage::window_of(value.tensor()) == nullptr;
      item = (is_ready ? item : item.attr("detach")().attr("cpu")()).attr(options.converter)();
    }
    if (options.retain_none || !item.is_none()) dict[to_python(entries.key(i))] = item;
  }
  const Schema* schema = options.retain_none ? tensorclass_of(td->header.tag) : nullptr;
  for (const Key& field : schema != nullptr ? schema->fields : std::vector<Key>()) {
    if (entries.find(field) == nullptr) dict[to_python(field)] = nb::none();
  }
  return dict;
}

nb::object to_rows(const TensorDict& td, const DictOptions& options, const Trail& trail) {
  if (!Value(td).is_nested()) return to_lists(as_non_tensor(td).array());
  if (td.dim() == 0) return options.converts_nodes ? to_dict(td, options, trail) : to_python(td);
  if (td.dim() > kMaxDepth) fail(ErrorKind::Value, "tolist: too many batch dimensions");
  nb::list rows;
  for (const TensorDict& row : unbind(td, 0)) rows.append(to_rows(row, options, trail));
  return rows;
}

PrintOptions print_options;

Any summaries(const TensorDict& self) {
  const std::vector<LeafSummary> found = describe(in_memory(self));
  nb::dict rows;
  for (const LeafSummary& own : found) {
    rows[to_python(own.path)] = nb::make_tuple(own.shape, own.dtype, own.elements, own.bytes,
                                               own.min, own.max, own.mean, own.nans);
  }
  return {nb::make_tuple(rows, to_text(found), to_html(found))};
}

}  // namespace

void bind_to_python(nb::module_& module, const Type& type) {
  type.def(
          "to_dict",
          [](const TensorDict& self, bool retain_none, nb::handle convert, bool lists_first) {
            return Any{to_dict(self,
                               {.retain_none = retain_none,
                                .converter = as_converter(convert),
                                .lists_first = lists_first},
                               Trail())};
          },
          nb::kw_only(), "retain_none"_a = true, "convert_tensors"_a = false,
          "tolist_first"_a = false,
          "Nested dicts of the same tensors. `convert_tensors` gives lists, or arrays if it is "
          "\"numpy\".")
      .def(
          "tolist",
          [](const TensorDict& self, bool convert_nodes, nb::handle convert, bool lists_first,
             bool linked) {
            if (!convert_nodes && is_true(convert))
              fail(ErrorKind::Type, "tolist: convert_tensors needs convert_nodes");
            if (linked && Value(self).is_non_tensor()) return Any{unwrapped(self)};
            return Any{to_rows(convert_nodes ? in_memory(self) : self,
                               {.converter = as_converter(convert),
                                .lists_first = lists_first,
                                .converts_nodes = convert_nodes},
                               Trail())};
          },
          nb::kw_only(), "convert_nodes"_a = true, "convert_tensors"_a = false,
          "tolist_first"_a = false, "as_linked_list"_a = false,
          "Nested lists in the shape of the batch, of dicts or of non-tensor values.")
      .def(
          "numpy",
          [](const TensorDict& self) {
            return Any{to_dict(self, {.converter = "numpy"}, Trail())};
          },
          "Nested dicts of arrays.")
      .def("__repr__",
           [](const TensorDict& self) {
             return repr(print_options.plain ? in_memory(self) : self, print_options);
           })
      .def("_html", [](const TensorDict& self) { return to_html(self); })
      .def("_summaries", &summaries)
      .def(
          "_leaf", [](const TensorDict& self, const Path& key) { return self.at(key); }, "key"_a)
      .def(
          "_objects_of",
          [](const TensorDict& /*self*/, const nb::list& items) { return as_objects(items); },
          "items"_a)
      .def("_unwrapped", [](const TensorDict& self) { return Any{unwrapped(self)}; });
  module.def(
      "set_print_options",
      [](const nb::dict& options) {
        const auto flag = [&](const char* name) { return is_true(options[name]); };
        print_options = {.compact = flag("compact"),
                         .in_order = nb::object(options["sort_keys"]).equal(nb::str("insertion")),
                         .show_batch_size = flag("show_batch_size"),
                         .show_device = flag("show_device"),
                         .show_dtype = flag("show_dtype"),
                         .show_is_shared = flag("show_is_shared"),
                         .show_shape = flag("show_shape"),
                         .show_field_device = flag("show_field_device"),
                         .show_field_is_shared = flag("show_field_is_shared"),
                         .show_grad = flag("show_grad"),
                         .show_is_contiguous = flag("show_is_contiguous"),
                         .show_is_view = flag("show_is_view"),
                         .show_storage_size = flag("show_storage_size"),
                         .plain = flag("plain")};
      },
      "options"_a);
}

}  // namespace tensorgrove::python
