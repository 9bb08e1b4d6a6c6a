#include "envs/adapters/gym_dynamics.h"

#include "envs/python_env.h"
#include "runtime/numpy_api.h"

namespace tensorgrove::python {
namespace {

bool is_true(PyObject* object) {
  return object != Py_False && static_cast<bool>(nb::bool_(nb::handle(object)));
}

/// `result` as a tuple of `size` items.
nb::object as_result(const char* method, nb::object result, size_t size) {
  if (PyList_Check(result.ptr())) result = nb::tuple(result);
  const bool is_tuple = PyTuple_Check(result.ptr());
  if (!is_tuple || std::cmp_not_equal(PyTuple_GET_SIZE(result.ptr()), size)) {
    fail(ErrorKind::Runtime, "the simulator's ", method, "() must return ", size,
         " values, as in Gymnasium; got ",
         is_tuple ? std::to_string(nb::len(result)) : type_of(result));
  }
  return result;
}

void observe(nb::handle simulator, const GymMapping& mapping, nb::handle raw, Slots slots) {
  if (mapping.observation) mapping.observation->read(raw, slots.data());
  if (mapping.pixels) mapping.pixels->read(simulator.attr("render")(), &slots.back());
}

void add_reward(const GymMapping& mapping, nb::handle raw, std::span<double> total) {
  if (total.size() == 1 && (PyFloat_Check(raw.ptr()) || PyLong_Check(raw.ptr()))) {
    total[0] += PyFloat_Check(raw.ptr()) ? PyFloat_AS_DOUBLE(raw.ptr()) : load<double>(raw);
    return;
  }
  c10::SmallVector<double, 4> reward(total.size());
  if (const auto problem = read_array(raw, mapping.reward_shape, at::kDouble,
                                      reinterpret_cast<std::byte*>(reward.data()))) {
    fail(ErrorKind::Runtime, "the simulator's reward ", *problem);
  }
  for (size_t i = 0; i < total.size(); ++i) total[i] += reward[i];
}

}  // namespace

std::vector<Codec::Leaf> GymMapping::observed() const {
  std::vector<Codec::Leaf> leaves =
      observation ? observation->leaves().vec() : std::vector<Codec::Leaf>();
  if (pixels) leaves.push_back(pixels->leaves().at(0));
  return leaves;
}

nb::object reset_gym(nb::handle simulator, const GymMapping& mapping, nb::handle arguments,
                     Slots observations) {
  static const Method method("reset");
  const nb::object bound = simulator.attr(method.name());
  const nb::object result =
      as_result("reset", own(PyObject_VectorcallDict(bound.ptr(), nullptr, 0, arguments.ptr())), 2);
  observe(simulator, mapping, PyTuple_GET_ITEM(result.ptr(), 0), observations);
  return nb::borrow(PyTuple_GET_ITEM(result.ptr(), 1));
}

Outcome step_gym(nb::handle simulator, const GymMapping& mapping, Slots actions, Slots observations,
                 float* reward, nb::object& info) {
  static const Method method("step");
  c10::SmallVector<double, 4> total(c10::multiply_integers(mapping.reward_shape));
  Outcome outcome;
  nb::object result;
  for (int64_t frame = 0; frame < mapping.frame_skip && !outcome.terminated && !outcome.truncated;
       ++frame) {
    // Made anew for each frame: a simulator may keep its action, or clip it in place.
    const nb::object action = mapping.action.write(actions.data());
    result = as_result(
        "step", own(PyObject_CallMethodOneArg(simulator.ptr(), method.name().ptr(), action.ptr())),
        5);
    add_reward(mapping, PyTuple_GET_ITEM(result.ptr(), 1), total);
    outcome = {.terminated = is_true(PyTuple_GET_ITEM(result.ptr(), 2)),
               .truncated = is_true(PyTuple_GET_ITEM(result.ptr(), 3))};
  }
  observe(simulator, mapping, PyTuple_GET_ITEM(result.ptr(), 0), observations);
  for (size_t i = 0; i < total.size(); ++i) reward[i] = static_cast<float>(total[i]);
  info = nb::borrow(PyTuple_GET_ITEM(result.ptr(), 4));
  return outcome;
}

}  // namespace tensorgrove::python
