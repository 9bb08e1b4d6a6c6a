#include "api/api.h"
#include "tensorgrove/ops/repr.h"
#include "tensorgrove/ops/table.h"

namespace tensorgrove::python {
namespace {

struct DictOptions {
  bool retain_none;
  /// The method that turns a tensor into what the dict holds, or null.
  const char* converter;
};

nb::dict to_dict(const TensorDict& td, const DictOptions& options, const Trail& trail) {
  nb::dict dict;
  const Entries entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    const Value& value = entries.value(i);
    nb::object item = value.is_nested()
                          ? to_dict(value.node(), options, Trail(trail, entries.key(i)))
                          : unwrapped(value);
    if (value.is_tensor() && options.converter != nullptr)
      item = item.attr("detach")().attr("cpu")().attr(options.converter)();
    if (options.retain_none || !item.is_none()) dict[to_python(entries.key(i))] = item;
  }
  return dict;
}

Any columns(const TensorDict& self, std::optional<std::string> separator, bool expand) {
  const Table table = to_table(self, {.separator = std::move(separator), .expand = expand});
  nb::dict named;
  for (const Column& column : table.columns) {
    named[to_python(column.name)] = column.numbers.defined()
                                        ? to_python(column.numbers)
                                        : to_lists(ObjectArray(column.objects, table.rows));
  }
  return {nb::make_tuple(table.rows, named)};
}

}  // namespace

void bind_exports(const Type& type) {
  type.def(
          "to_dict",
          [](const TensorDict& self, bool retain_none, nb::handle convert) {
            const char* converter = convert.equal(nb::str("numpy")) ? "numpy" : "tolist";
            return Any{to_dict(
                self,
                {.retain_none = retain_none, .converter = nb::bool_(convert) ? converter : nullptr},
                Trail())};
          },
          nb::kw_only(), "retain_none"_a = true, "convert_tensors"_a = false,
          "Nested dicts of the same tensors. `convert_tensors` gives lists, or arrays if it is "
          "\"numpy\".")
      .def("__repr__",
           [](const TensorDict& self) {
             return repr(self, [](const Object& tag) {
               return as_string(to_python(tag).attr("__name__"));
             });
           })
      .def("_columns", &columns, "separator"_a.none(), "expand"_a)
      .def("_unwrapped", [](const TensorDict& self) { return Any{unwrapped(self)}; })
      .def("_object_lists",
           [](const TensorDict& self) { return Any{to_lists(as_non_tensor(self).array())}; });
}

}  // namespace tensorgrove::python
