#pragma once

#include <optional>
#include <vector>

#include "runtime/container.h"
#include "runtime/convert.h"
#include "runtime/host.h"
#include "runtime/values.h"

/// nanobind's casters for our types. A caster only stores its argument, and converts it when the
/// function is called, because only then may it throw an error that says what was wrong.
namespace tensorgrove::python {

/// A specialisation gives the type's `name` in Python, `load` to convert from Python and `dump` to
/// convert to it. One of the two may be missing.
template <class T>
struct Conversion;

template <class T>
concept Convertible = requires { Conversion<T>::name; };

/// `object` as a `T`, by our conversion if there is one, and else by nanobind's.
template <class T>
T load(nb::handle object) {
  if constexpr (Convertible<T>) {
    return Conversion<T>::load(object);
  } else {
    T value{};
    if (!nb::try_cast(object, value))
      fail(ErrorKind::Type, "an argument has the wrong type: got ", type_of(object));
    return value;
  }
}

#define TENSORGROVE_CONVERSION(Type, type_name, loader)                    \
  template <>                                                              \
  struct Conversion<Type> {                                                \
    static constexpr auto name = type_name;                                \
    static Type load(nb::handle object) { return loader(object); }         \
    static nb::object dump(const Type& value) { return to_python(value); } \
  }

inline nb::object to_python(const Shape& shape) { return to_python(ShapeRef(shape)); }
inline nb::object to_python(const c10::DimVector& sizes) { return to_python(to_shape(sizes)); }

using nb::detail::const_name;
using nb::detail::io_name;

TENSORGROVE_CONVERSION(Tensor, const_name("torch.Tensor"), as_tensor);
TENSORGROVE_CONVERSION(at::ScalarType, const_name("torch.dtype"), as_dtype);
TENSORGROVE_CONVERSION(at::Device, io_name("tensorgrove._typing.DeviceLike", "torch.device"),
                       as_device);
TENSORGROVE_CONVERSION(SymInt, const_name("int"), as_size);
TENSORGROVE_CONVERSION(Shape, io_name("tensorgrove._typing.ShapeLike", "torch.Size"), as_shape);
TENSORGROVE_CONVERSION(c10::DimVector, io_name("tensorgrove._typing.ShapeLike", "torch.Size"),
                       as_sizes);
TENSORGROVE_CONVERSION(Path, const_name("tensorgrove._typing.NestedKey"), as_path);
TENSORGROVE_CONVERSION(TensorDict, io_name("Container", "tensorgrove.TensorDict"), as_container);
TENSORGROVE_CONVERSION(Value, const_name("typing.Any"), as_value);
TENSORGROVE_CONVERSION(Object, const_name("typing.Any"), as_object);
TENSORGROVE_CONVERSION(std::string, const_name("str"), as_string);

/// A result that has the type `Any` in the stubs.
struct Any {
  nb::object object;
};

template <>
struct Conversion<Any> {
  static constexpr auto name = const_name("typing.Any");
  static nb::object dump(const Any& value) { return value.object; }
};

template <class T>
struct Conversion<std::optional<T>> {
  static constexpr auto name = nb::detail::make_caster<T>::Name + io_name("", " | None");
  static std::optional<T> load(nb::handle object) {
    return object.is_none() ? std::nullopt : std::optional(python::load<T>(object));
  }
  static nb::object dump(const std::optional<T>& value) {
    return value ? nb::cast(*value) : nb::none();
  }
};

template <class T>
struct Conversion<std::vector<T>> {
  static constexpr auto name = io_name("collections.abc.Iterable", "list") + const_name("[") +
                               nb::detail::make_caster<T>::Name + const_name("]");
  static std::vector<T> load(nb::handle object) {
    const nb::tuple items(object);
    std::vector<T> values;
    values.reserve(items.size());
    for (const nb::handle item : items) values.push_back(python::load<T>(item));
    return values;
  }
  static nb::object dump(const std::vector<T>& values) {
    nb::list list;
    for (const T& value : values) list.append(value);
    return list;
  }
};

nb::object tuple_of(const auto& values) {
  nb::object tuple = own(PyTuple_New(std::ssize(values)));
  Py_ssize_t at = 0;
  for (const auto& value : values)
    PyTuple_SET_ITEM(tuple.ptr(), at++, nb::cast(value).release().ptr());
  return tuple;
}

/// A vector that becomes a tuple in Python, and not a list.
template <class T>
struct Tuple {
  std::vector<T> items;
};

template <class T>
struct Conversion<Tuple<T>> {
  static constexpr auto name =
      const_name("tuple[") + nb::detail::make_caster<T>::Name + const_name(", ...]");
  static nb::object dump(const Tuple<T>& values) { return tuple_of(values.items); }
};

}  // namespace tensorgrove::python

namespace nanobind::detail {

template <class T>
struct LazyCaster {
  using Conversion = tensorgrove::python::Conversion<T>;
  using Value = T;
  template <class>
  using Cast = T;
  static constexpr auto Name = Conversion::name;

  template <class>
  static constexpr bool can_cast() {
    return true;
  }
  bool from_python(handle object, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    source = object;
    return true;
  }
  explicit operator T() { return Conversion::load(source); }
  static handle from_cpp(const T& value, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    return Conversion::dump(value).release();
  }

  handle source;
};

template <tensorgrove::python::Convertible T>
struct type_caster<T> : LazyCaster<T> {};

// Without this, nanobind's caster for enums would match too.
template <>
struct type_caster<c10::ScalarType> : LazyCaster<c10::ScalarType> {};

}  // namespace nanobind::detail
