#include "envs/adapters/ports.h"

#include "containers/arguments.h"
#include "envs/adapters/numbers.h"
#include "runtime/numpy_api.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/numbers.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/specs/narrowing.h"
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

/// `container[key]`, or null if there is none. A dict is spared making an exception.
nb::object find_item(nb::handle container, nb::handle key) {
  if (PyDict_CheckExact(container.ptr())) return find_in_dict(container, key);
  nb::object found = nb::steal(PyObject_GetItem(container.ptr(), key.ptr()));
  if (!found.is_valid()) {
    if (PyErr_ExceptionMatches(PyExc_LookupError) == 0) throw nb::python_error();
    PyErr_Clear();
  }
  return found;
}

bool holds_objects(const Spec& spec) { return spec.class_name() == "NonTensor"; }

}  // namespace

OutputWire::OutputWire(const EnvSpecs& specs, Path key, nb::handle declared, bool copies)
    : key_(std::move(key)),
      role_(role_of(specs, key_, {Role::Observation, Role::Reward, Role::Done, Role::State})),
      spec_(specs.full(role_)->specified_at(key_)),
      agent_dim_(specs.batch_size().size()),
      is_optional_(is_true(declared.attr("optional"))),
      is_summed_(role_ == Role::Reward || is_true(declared.attr("summed"))),
      copies_(copies),
      has_fixed_form_(!holds_objects(*spec_) && !spec_->is_dynamic() && spec_->dtype()) {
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
    } else if (nb::object found = find_item(value, item); found.is_valid()) {
      value = std::move(found);
    } else {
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
  if (copy_directly(value, shape, dtype, out)) return;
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
  Tensor tensor = c10::isIntegralType(dtype, /*includeBool=*/false)
                      ? narrowed(given, dtype)
                      : leaf::to(router, given, {.dtype = dtype});
  if (!tensor.defined()) refuse("has values that do not fit " + dtype_name(dtype));
  if (copies_ && tensor.is_same(given)) tensor = leaf::clone(router, tensor);
  return tensor.sizes() == c10::IntArrayRef(shape)
             ? tensor
             : leaf::reshape(router, tensor, tensor.dim(), to_shape(shape),
                             leaf::Copying::IfNeeded);
}

Value OutputWire::read_agent(nb::handle raw, c10::IntArrayRef lead, size_t agent) const {
  return members_.at(agent) ? convert(follow(raw, agent), *members_[agent], lead) : Value();
}

OutputWire::Values OutputWire::follow_all(nb::handle raw) const {
  Values values;
  for (size_t route = 0; route < std::max<size_t>(members_.size(), 1); ++route)
    values.push_back(follow(raw, route));
  return values;
}

bool OutputWire::is_run_of(const Values& values, c10::IntArrayRef lead) const {
  return has_fixed_form_ && (members_.empty() ? copies_ : lead.size() + agent_dim_ == 0) &&
         std::ranges::none_of(values, is_tensor);
}

void OutputWire::copy_run(const Values& values, const Tensor& out) const {
  const c10::IntArrayRef shape = out.sizes().slice(members_.empty() ? 0 : 1);
  const size_t size = out.nbytes() / values.size();
  for (size_t at = 0; at < values.size(); ++at)
    copy_numbers(values[at], shape, out.scalar_type(), leaf::mutable_bytes(out) + (at * size));
}

Value OutputWire::read(nb::handle raw, c10::IntArrayRef lead) const {
  const Values values = follow_all(raw);
  if (!is_run_of(values, lead)) return assemble(values, lead);
  Tensor tensor = leaf::allocate(joined(lead, spec_->shape()), spec_->dtype().value_or(at::kFloat));
  copy_run(values, tensor);
  return tensor;
}

Tensor OutputWire::read_over(nb::handle raw, const Tensor& place) const {
  const Values values = follow_all(raw);
  if (is_run_of(values, {})) {
    copy_run(values, place);
    return {};
  }
  Tensor tensor = assemble(values, {}).tensor();
  if (leaf::Router().direct(tensor) && tensor.is_contiguous() &&
      tensor.nbytes() == place.nbytes()) {
    std::copy_n(leaf::bytes(tensor), tensor.nbytes(), leaf::mutable_bytes(place));
  } else if (role_ == Role::Done) {
    place.copy_(tensor);
  } else {
    return tensor;
  }
  return {};
}

Value OutputWire::assemble(const Values& values, c10::IntArrayRef lead) const {
  if (members_.empty()) return convert(values.front(), *spec_, lead);
  const size_t dim = lead.size() + agent_dim_;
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

InputForm::InputForm(Ref<Spec> given, Role role)
    : spec(std::move(given)),
      choices(role == Role::Action ? dynamic_cast<const DiscreteSpec*>(spec.get()) : nullptr),
      stacked(as_stacked(spec)),
      dtype(spec->dtype()),
      holds_objects(python::holds_objects(*spec)) {}

InputWire::InputWire(const EnvSpecs& specs, Path key, nb::handle declared)
    : key_(std::move(key)),
      role_(role_of(specs, key_, {Role::Action, Role::State})),
      agent_dim_(specs.batch_size().size()),
      is_per_agent_(is_true(declared.attr("per_agent"))),
      as_tensor_(is_true(declared.attr("as_tensor"))),
      is_bounded_(is_true(declared.attr("bounded"))),
      is_finite_(is_true(declared.attr("finite"))) {}

Tensor InputWire::checked(const InputForm& form, const Tensor& tensor,
                          c10::IntArrayRef lead) const {
  const Spec& spec = *form.spec;
  const c10::DimVector shape = joined(lead, spec.shape());
  if (tensor.is_nested() || !is_near(tensor.sizes(), shape)) {
    fail(ErrorKind::Runtime, "step: entry ", key_, " has shape ",
         tensor.is_nested() ? "that varies" : c10::str(tensor.sizes()), ", but its spec asks for ",
         c10::IntArrayRef(shape));
  }
  const Tensor shaped = tensor.sizes() == c10::IntArrayRef(shape) ? tensor : tensor.reshape(shape);
  if (form.choices != nullptr) return form.choices->allowed_positions(key_, shaped);
  const at::ScalarType dtype = form.dtype.value_or(shaped.scalar_type());
  Tensor cast = shaped.scalar_type() == dtype ? shaped : narrowed(shaped, dtype);
  if (!cast.defined())
    fail(ErrorKind::Runtime, "step: entry ", key_, " has values that do not fit ",
         dtype_name(dtype));
  if (is_bounded_ && !spec.is_in(cast.detach()))
    fail(ErrorKind::Runtime, "step: entry ", key_, " has values outside the bounds of its spec");
  if (is_finite_ && !std::ranges::all_of(leaf::read_all<double>(computable(cast)),
                                         [](double number) { return std::isfinite(number); }))
    fail(ErrorKind::Runtime, "step: entry ", key_, " holds NaN or infinity");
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

nb::object InputWire::write(const InputForm& form, const TensorDict& input,
                            c10::IntArrayRef lead) const {
  if (form.holds_objects) return unwrapped(input.at(key_, "step"));
  if (is_per_agent_) return write_agents(form, input, lead);
  return convert(checked(form, input.tensor(key_, "step"), lead), form.choices != nullptr);
}

nb::object InputWire::write_agents(const InputForm& form, const TensorDict& input,
                                   c10::IntArrayRef lead) const {
  const size_t dim = lead.size() + agent_dim_;
  nb::list values;
  if (const StackedSpec* stacked = form.stacked) {
    const std::vector<TensorDict> agents =
        unbind(input.child(Path(key_.parent()), "step"), static_cast<int64_t>(dim));
    if (agents.size() != stacked->members().size())
      fail(ErrorKind::Runtime, "step: entry ", key_, " has ", agents.size(), " agents, not ",
           stacked->members().size());
    for (size_t at = 0; at < agents.size(); ++at) {
      if (!stacked->members()[at]) {
        values.append(nb::none());
        continue;
      }
      const InputForm own(stacked->members()[at], role_);
      values.append(own.holds_objects
                        ? unwrapped(agents[at].at(key_.back(), "step"))
                        : convert(checked(own, agents[at].tensor(key_.back(), "step"), lead),
                                  own.choices != nullptr));
    }
    return values;
  }
  const Tensor all = checked(form, input.tensor(key_, "step"), lead);
  const bool is_choice = form.choices != nullptr;
  if (is_choice && !as_tensor_ && all.dim() == 1 && dim == 0) {
    for (const int64_t position : std::span(all.const_data_ptr<int64_t>(), all.numel()))
      values.append(position);
    return values;
  }
  for (const Tensor& part : leaf::unbind(leaf::Router(), all, wrap_dim("step", dim, all.dim())))
    values.append(convert(part, is_choice));
  return values;
}

}  // namespace tensorgrove::python
