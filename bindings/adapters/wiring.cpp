#include "adapters/wiring.h"

#include "api/arguments.h"
#include "runtime/numpy_api.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/stacked.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove::python {
namespace {

Role role_of(const EnvSpecs& specs, const Path& key, std::initializer_list<Role> roles) {
  for (const Role role : roles) {
    const Ref<Spec>* spec = specs.full(role)->find(key);
    if (spec != nullptr && *spec && as_composite(*spec) == nullptr) return role;
  }
  fail(ErrorKind::Key, "the adapter connects the entry ", key, ", but has no leaf spec for it");
}

c10::DimVector joined(c10::IntArrayRef lead, c10::IntArrayRef shape) {
  c10::DimVector sizes(lead);
  sizes.append(shape.begin(), shape.end());
  return sizes;
}

/// Whether the two differ at most in a last dimension of size one.
bool is_near(c10::IntArrayRef a, c10::IntArrayRef b) {
  if (a.size() < b.size()) std::swap(a, b);
  return a == b || (a.size() == b.size() + 1 && a.back() == 1 && a.slice(0, b.size()) == b);
}

/// Stores one of Python's own numbers, if that needs no check of its range.
template <class T>
bool store_plain(PyObject* number, T& out) {
  if (std::is_floating_point_v<T> && PyFloat_Check(number)) {
    out = static_cast<T>(PyFloat_AS_DOUBLE(number));
    return true;
  }
  if (!PyLong_Check(number)) return false;
  int overflow = 0;
  const int64_t whole = PyLong_AsLongLongAndOverflow(number, &overflow);
  out = static_cast<T>(whole);
  return overflow == 0 && (std::is_floating_point_v<T> || static_cast<int64_t>(out) == whole);
}

/// Copies a number or a flat list of `count` of them, without the cost of an array.
bool copy_plain_numbers(nb::handle value, int64_t count, at::ScalarType dtype, std::byte* out) {
  PyObject* single = value.ptr();
  const bool is_list = PyList_CheckExact(single);
  if ((is_list ? PyList_GET_SIZE(single) : 1) != count) return false;
  const auto copy_as = [&]<class T>(T* numbers) {
    for (int64_t at = 0; at < count; ++at) {
      if (!store_plain(is_list ? PyList_GET_ITEM(single, at) : single, numbers[at])) return false;
    }
    return true;
  };
  if (dtype == at::kFloat) return copy_as(reinterpret_cast<float*>(out));
  if (dtype == at::kDouble) return copy_as(reinterpret_cast<double*>(out));
  if (dtype == at::kLong) return copy_as(reinterpret_cast<int64_t*>(out));
  if (dtype == at::kInt) return copy_as(reinterpret_cast<int32_t*>(out));
  return dtype == at::kBool && copy_as(reinterpret_cast<bool*>(out));
}

bool holds_objects(const Spec& spec) { return spec.class_name() == "NonTensor"; }

}  // namespace

OutputWire::OutputWire(const EnvSpecs& specs, Path key, nb::handle declared, bool copies)
    : key_(std::move(key)),
      role_(role_of(specs, key_, {Role::Observation, Role::Reward, Role::Done, Role::State})),
      spec_(specs.full(role_)->at(key_)),
      agent_dim_(specs.batch_size().size()),
      is_optional_(is_true(declared.attr("optional"))),
      is_summed_(role_ == Role::Reward || is_true(declared.attr("summed"))),
      copies_(copies) {
  const nb::object agents = declared.attr("agents");
  nb::list routes;
  for (const nb::handle route :
       agents.is_none() ? nb::make_tuple(declared.attr("route")) : nb::tuple(agents))
    routes.append(route.is_none() ? nb::none() : nb::object(nb::tuple(route)));
  routes_ = nb::tuple(routes);
  if (agents.is_none()) return;
  members_ = unbind(spec_, static_cast<int64_t>(agent_dim_));
  if (members_.size() != routes_.size() || members_.empty())
    fail(ErrorKind::Value, "the adapter has ", routes_.size(), " routes for ", key_,
         ", but its spec has ", members_.size(), " agents");
}

void OutputWire::refuse(const std::string& problem) const {
  fail(ErrorKind::Runtime, "the simulator's value for ", key_, " ", problem);
}

nb::object OutputWire::follow(nb::handle raw, size_t route) const {
  const nb::handle items = PyTuple_GET_ITEM(routes_.ptr(), route);
  if (items.is_none()) return nb::none();
  nb::object value = nb::borrow(raw);
  for (Py_ssize_t at = 0;
       at < PyTuple_GET_SIZE(items.ptr()) && !(value.is_none() && is_optional_ && at > 0); ++at) {
    PyObject* item = PyTuple_GET_ITEM(items.ptr(), at);
    if (PyCallable_Check(item) != 0) {
      value = own(PyObject_CallOneArg(item, value.ptr()));
    } else if (PyObject* found = PyObject_GetItem(value.ptr(), item)) {
      value = nb::steal(found);
    } else {
      if (PyErr_ExceptionMatches(PyExc_LookupError) == 0) throw nb::python_error();
      PyErr_Clear();
      if (!is_optional_) refuse(c10::str("is missing: there is no item ", nb::repr(item).c_str()));
      return nb::none();
    }
  }
  if (value.is_none() && !is_optional_ && !holds_objects(*spec_)) refuse("is None");
  return value;
}

void OutputWire::copy_numbers(nb::handle value, c10::IntArrayRef shape, at::ScalarType dtype,
                              std::byte* out) const {
  const int64_t count = c10::multiply_integers(shape);
  if (value.is_none()) {
    std::fill_n(out, count * c10::elementSize(dtype), std::byte{0});
    return;
  }
  if (copy_plain_numbers(value, count, dtype, out)) return;
  const nb::object array = as_ndarray(value);
  const c10::DimVector own_shape = array_shape(array);
  const bool is_flat = PyList_Check(value.ptr()) && c10::IntArrayRef(own_shape).equals({count});
  if (const auto problem =
          read_array(array, is_flat || is_near(own_shape, shape) ? own_shape : shape, dtype, out))
    refuse(*problem);
}

Value OutputWire::convert(nb::handle value, const Spec& spec, c10::IntArrayRef lead) const {
  c10::DimVector shape = joined(lead, spec.shape());
  if (holds_objects(spec))
    return non_tensor(as_object(value).deep_copy(), {.batch = to_shape(shape)});
  if (!spec.dtype()) refuse("has no one dtype");
  const at::ScalarType dtype = *spec.dtype();
  const bool shares = !copies_ && is_numeric_array(value);
  if (!is_tensor(value) && !shares && !spec.is_dynamic()) {
    Tensor tensor = leaf::allocate(shape, dtype);
    copy_numbers(value, shape, dtype, leaf::mutable_bytes(tensor));
    return tensor;
  }
  if (value.is_none()) return spec.zero(lead);
  const Tensor given = is_tensor(value) ? as_tensor(value) : array_to_tensor(as_ndarray(value));
  for (size_t dim = 0; dim < shape.size() && std::cmp_less(dim, given.dim()); ++dim)
    shape[dim] = shape[dim] == kRagged ? given.size(dim) : shape[dim];
  if (!is_near(given.sizes(), shape))
    refuse(c10::str("has shape ", given.sizes(), ", not ", c10::IntArrayRef(shape)));
  const leaf::Router router;
  Tensor tensor = leaf::to(router, given, {.dtype = dtype});
  if (!tensor.is_same(given) && !tensor.is_floating_point() && dtype != at::kBool &&
      !tensor.to(given.scalar_type()).equal(given))
    refuse("has values that do not fit " + dtype_name(dtype));
  if (copies_ && tensor.is_same(given)) tensor = leaf::clone(router, tensor);
  return tensor.sizes() == c10::IntArrayRef(shape)
             ? tensor
             : leaf::reshape(router, tensor, tensor.dim(), to_shape(shape),
                             leaf::Copying::IfNeeded);
}

Value OutputWire::read_agent(nb::handle raw, c10::IntArrayRef lead, size_t agent) const {
  return members_.at(agent) ? convert(follow(raw, agent), *members_[agent], lead) : Value();
}

Value OutputWire::read(nb::handle raw, c10::IntArrayRef lead) const {
  if (members_.empty()) return convert(follow(raw, 0), *spec_, lead);
  const size_t dim = lead.size() + agent_dim_;
  c10::SmallVector<nb::object, 8> values;
  for (size_t agent = 0; agent < members_.size(); ++agent) values.push_back(follow(raw, agent));
  if (dim == 0 && !holds_objects(*spec_) && !spec_->is_dynamic() && spec_->dtype() &&
      std::ranges::none_of(values, is_tensor)) {
    Tensor tensor = leaf::allocate(spec_->shape(), *spec_->dtype());
    const size_t size = tensor.nbytes() / values.size();
    for (size_t agent = 0; agent < values.size(); ++agent)
      copy_numbers(values[agent], tensor.sizes().slice(1), tensor.scalar_type(),
                   leaf::mutable_bytes(tensor) + (agent * size));
    return tensor;
  }
  std::vector<Tensor> tensors;
  std::vector<TensorDict> objects;
  for (size_t agent = 0; agent < values.size(); ++agent) {
    if (!members_[agent]) refuse("is one that only some agents have, in a group that is not lazy");
    const Value part = convert(values[agent], *members_[agent], lead);
    part.is_tensor() ? tensors.push_back(part.tensor()) : objects.push_back(part.node());
  }
  if (!objects.empty()) return stack(objects, static_cast<int64_t>(dim));
  // A zero for an agent that has left is made on the CPU.
  const auto away = std::ranges::find_if_not(tensors, &Tensor::is_cpu);
  const at::Device device = away != tensors.end() ? away->device() : at::Device(at::kCPU);
  for (Tensor& tensor : tensors) tensor = leaf::to(leaf::Router(), tensor, {.device = device});
  return leaf::join(leaf::Router(), tensors, dim, leaf::Joining::Stack);
}

InputWire::InputWire(const EnvSpecs& specs, Path key, nb::handle declared)
    : key_(std::move(key)),
      role_(role_of(specs, key_, {Role::Action, Role::State})),
      is_per_agent_(is_true(declared.attr("per_agent"))),
      as_tensor_(is_true(declared.attr("as_tensor"))),
      is_bounded_(is_true(declared.attr("bounded"))) {}

Tensor InputWire::checked(const Spec& spec, const Tensor& tensor, c10::IntArrayRef lead) const {
  const c10::DimVector shape = joined(lead, spec.shape());
  if (tensor.is_nested() || !is_near(tensor.sizes(), shape)) {
    fail(ErrorKind::Runtime, "step: entry ", key_, " has shape ",
         tensor.is_nested() ? "that varies" : c10::str(tensor.sizes()), ", but its spec asks for ",
         c10::IntArrayRef(shape));
  }
  const Tensor shaped = tensor.sizes() == c10::IntArrayRef(shape) ? tensor : tensor.reshape(shape);
  const auto* choices = dynamic_cast<const DiscreteSpec*>(&spec);
  if (choices != nullptr && role_ == Role::Action) return choices->allowed_positions(key_, shaped);
  Tensor cast = leaf::to(leaf::Router(), shaped, {.dtype = spec.dtype()});
  if (is_bounded_ && !spec.is_in(cast.detach()))
    fail(ErrorKind::Runtime, "step: entry ", key_, " has values outside the bounds of its spec");
  return cast;
}

nb::object InputWire::convert(const Tensor& tensor, bool is_choice) const {
  if (as_tensor_) return to_python(leaf::clone(leaf::Router(), tensor));
  const Tensor plain = leaf::is_plain(tensor)
                           ? tensor.contiguous()
                           : tensor.detach().cpu().resolve_conj().resolve_neg().contiguous();
  if (!leaf::is_cpu_memory(plain))
    fail(ErrorKind::Runtime, "step: entry ", key_, " has no values to give to a simulator");
  if (is_choice && plain.dim() == 0) return nb::int_(*plain.const_data_ptr<int64_t>());
  return new_array(leaf::bytes(plain), plain.sizes(), plain.scalar_type());
}

nb::object InputWire::write(const EnvSpecs& specs, const TensorDict& input,
                            c10::IntArrayRef lead) const {
  const Ref<Spec> spec = specs.full(role_)->at(key_);
  if (holds_objects(*spec)) return unwrapped(input.at(key_, "step"));
  const auto is_choice = [&](const Ref<Spec>& own_spec) {
    return role_ == Role::Action && dynamic_cast<const DiscreteSpec*>(own_spec.get()) != nullptr;
  };
  if (!is_per_agent_)
    return convert(checked(*spec, input.tensor(key_, "step"), lead), is_choice(spec));
  const size_t dim = lead.size() + specs.batch_size().size();
  nb::list values;
  if (const StackedSpec* stacked = as_stacked(spec)) {
    const std::vector<TensorDict> agents =
        unbind(input.child(Path(key_.parent()), "step"), static_cast<int64_t>(dim));
    if (agents.size() != stacked->members().size())
      fail(ErrorKind::Runtime, "step: entry ", key_, " has ", agents.size(), " agents, not ",
           stacked->members().size());
    for (size_t at = 0; at < agents.size(); ++at) {
      const Ref<Spec>& member = stacked->members()[at];
      values.append(member ? convert(checked(*member, agents[at].tensor(key_.back(), "step"), lead),
                                     is_choice(member))
                           : nb::none());
    }
    return values;
  }
  const Tensor all = checked(*spec, input.tensor(key_, "step"), lead);
  if (is_choice(spec) && !as_tensor_ && all.dim() == 1 && dim == 0) {
    for (const int64_t position : std::span(all.const_data_ptr<int64_t>(), all.numel()))
      values.append(position);
    return values;
  }
  for (const Tensor& part : leaf::unbind(leaf::Router(), all, wrap_dim("step", dim, all.dim())))
    values.append(convert(part, is_choice(spec)));
  return values;
}

}  // namespace tensorgrove::python
