#pragma once

#include <unordered_set>

#include "capture/state_guard.h"
#include "tensorgrove/capture/cache.h"

namespace tensorgrove::python {

/// Notes with a profile hook which functions a call runs, and has `nn/_admission.py` judge them.
class PythonInspector : public capture::Inspector {
 public:
  /// `root` is the function that is called. Unless it `is_vouched`, only library code may run.
  PythonInspector(nb::handle root, bool is_vouched) : root_(root), is_vouched_(is_vouched) {}

  std::string inspect(c10::function_ref<void()> call) override;
  bool may_use_gradients() const override;
  std::span<capture::AdamGroup> adam_groups() override;
  std::shared_ptr<const capture::Guard> guard(std::string& refusal) override;
  void yield() override { const nb::gil_scoped_release released; }

  /// The one that is inspecting a call on this thread, or null.
  static PythonInspector* active();
  /// Runs `call`, a part of the inspected call that a user has vouched for. `roots` has the
  /// function and the objects that it is given.
  nb::object run_vouched(c10::ArrayRef<nb::object> roots, c10::function_ref<nb::object()> call);

 protected:
  /// Fills `guard` for the latest inspected call, or sets `refusal`.
  void watch(StateGuard& guard, std::string& refusal);
  /// More objects whose state counts.
  std::vector<nb::object> roots_;

 private:
  static int on_event(PyObject* self, PyFrameObject* frame, int event, PyObject* argument);
  void note(PyFrameObject* frame, int event, PyObject* argument);

  nb::handle root_;
  bool is_vouched_;
  /// Lists of (code, globals, is_vouched), and of compiled functions, with no repeats.
  nb::object ran_, called_;
  /// A list of the objects whose method `step` ran.
  nb::object stepped_;
  /// What `adam_groups` has found, and the dict behind each group.
  std::vector<capture::AdamGroup> groups_;
  std::vector<nb::object> group_dicts_;
  std::array<std::unordered_set<const void*>, 2> seen_;
  /// The frame of the import that is under way, or null.
  const PyFrameObject* importing_ = nullptr;
  bool has_failed_ = false;
};

}  // namespace tensorgrove::python
