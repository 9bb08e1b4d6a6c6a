#include "capture/inspector.h"

#include <c10/util/ScopeExit.h>
#include <frameobject.h>

#include "runtime/convert.h"

namespace tensorgrove::python {
namespace {

thread_local PythonInspector* current = nullptr;

nb::object admission(const char* name) {
  // Not set by its initialiser: the import lets other threads in, and one that waited for the
  // initialiser would hold the GIL that the import needs.
  static PyObject* module = nullptr;
  if (module == nullptr) module = nb::module_::import_("tensorgrove.nn._admission").release().ptr();
  return nb::handle(module).attr(name);
}

nb::handle rate_key() {
  static const nb::handle key = interned("lr");
  return key;
}

nb::object globals_of(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return nb::steal(PyFrame_GetGlobals(frame));
#else
  return nb::borrow(frame->f_globals);
#endif
}

}  // namespace

PythonInspector* PythonInspector::active() { return current; }

int PythonInspector::on_event(PyObject* /*self*/, PyFrameObject* frame, int event,
                              PyObject* argument) {
  try {
    if (current != nullptr) current->note(frame, event, argument);
  } catch (const std::exception&) {
    current->has_failed_ = true;
  }
  return 0;
}

void PythonInspector::note(PyFrameObject* frame, int event, PyObject* argument) {
  if (importing_ != nullptr) {
    if (event == PyTrace_RETURN && frame == importing_) importing_ = nullptr;
  } else if (event == PyTrace_CALL) {
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    const auto is_named = [&](const char* name) {
      return PyUnicode_CompareWithASCIIString(reinterpret_cast<PyCodeObject*>(code.ptr())->co_name,
                                              name) == 0;
    };
    // An import runs a module's code once, and is no part of later calls.
    if (is_named("_find_and_load")) {
      importing_ = frame;
      return;
    }
    if (seen_[is_vouched_].insert(code.ptr()).second)
      nb::borrow<nb::list>(ran_).append(nb::make_tuple(code, globals_of(frame), is_vouched_));
    if (is_named("step")) {
      const nb::object locals = nb::handle(reinterpret_cast<PyObject*>(frame)).attr("f_locals");
      nb::borrow<nb::list>(stepped_).append(locals.attr("get")("self"));
    }
  } else if (event == PyTrace_C_CALL && PyCFunction_Check(argument)) {
    // A method is bound anew for each call, so it is known by its definition.
    if (seen_[0].insert(reinterpret_cast<PyCFunctionObject*>(argument)->m_ml).second)
      nb::borrow<nb::list>(called_).append(nb::handle(argument));
  }
}

std::string PythonInspector::inspect(c10::function_ref<void()> call) {
  const PyThreadState* thread = PyThreadState_Get();
  if (thread->c_profilefunc != nullptr || thread->c_tracefunc != nullptr) {
    call();
    return "a debugger, a profiler or a coverage tool is active";
  }
  const nb::object review = admission("review_code");
  ran_ = nb::list();
  called_ = nb::list();
  stepped_ = nb::list();
  groups_.clear();
  group_dicts_.clear();
  seen_ = {};
  {
    // Finalizers and the collector's callbacks would look like a part of the call.
    const bool collects = PyGC_Disable() != 0;
    current = this;
    PyEval_SetProfile(on_event, nullptr);
    const auto stop = c10::make_scope_exit([&] {
      has_failed_ = has_failed_ || thread->c_profilefunc != on_event;
      if (thread->c_profilefunc == on_event) PyEval_SetProfile(nullptr, nullptr);
      current = nullptr;
      if (collects) PyGC_Enable();
    });
    call();
  }
  if (std::exchange(has_failed_, false)) return "the code that it runs could not be followed";
  return as_string(review(ran_, std::exchange(called_, {})));
}

bool PythonInspector::may_use_gradients() const {
  return nb::cast<bool>(admission("may_use_gradients")(ran_));
}

std::span<capture::AdamGroup> PythonInspector::adam_groups() {
  if (nb::len(stepped_) == 0) return {};
  for (const nb::handle found :
       admission("adam_groups")(std::exchange(stepped_, nb::list()), ran_)) {
    // The recording's guard keeps the dict alive, and checks that the rate is a float.
    const nb::handle dict = group_dicts_.emplace_back(found[0]);
    capture::AdamGroup& group = groups_.emplace_back(capture::AdamGroup{
        .beta1 = nb::cast<double>(found[2]),
        .beta2 = nb::cast<double>(found[3]),
        .decay = nb::cast<double>(found[4]),
        .rate = [dict] { return PyFloat_AS_DOUBLE(find_in_dict(dict, rate_key()).ptr()); }});
    for (const nb::handle pair : found[1])
      group.parameters.push_back({as_tensor(pair[0]), as_tensor(pair[1])});
  }
  return groups_;
}

nb::object PythonInspector::run_vouched(c10::ArrayRef<nb::object> roots,
                                        c10::function_ref<nb::object()> call) {
  roots_.insert(roots_.end(), roots.begin(), roots.end());
  const auto restore = c10::make_scope_exit([&, was = is_vouched_] { is_vouched_ = was; });
  is_vouched_ = true;
  return call();
}

void PythonInspector::watch(StateGuard& guard, std::string& refusal) {
  const nb::tuple found(admission("state_read_by")(ran_));
  const nb::object names = found[0];
  StateGuard::Walk walk(guard, names, found[3]);
  for (size_t at = 0; at < groups_.size(); ++at) {
    if (groups_[at].is_followed) walk.add_but_entry(group_dicts_[at], rate_key());
    walk.add(group_dicts_[at]);
  }
  for (const nb::handle pair : found[1]) walk.add_entries(pair[0], pair[1]);
  for (const nb::handle setting : found[2]) walk.add(setting);
  for (const nb::object& root : std::exchange(roots_, {})) walk.add(root);
  // What has been met so far is vouched for.
  walk.callables = nb::list();
  walk.add(root_);
  refusal = !walk.refusal.empty()
                ? walk.refusal
                : as_string(admission("review_state")(is_vouched_ ? nb::list() : walk.callables,
                                                      walk.classes, found[1]));
}

std::shared_ptr<const capture::Guard> PythonInspector::guard(std::string& refusal) {
  const auto guard = std::make_shared<StateGuard>();
  watch(*guard, refusal);
  return guard;
}

}  // namespace tensorgrove::python
