#include "tensorgrove/capture/graph.h"

#include <algorithm>
#include <cstring>

namespace tensorgrove::capture {
namespace {

using Origin = Tape::Origin;

/// A backup of more than this at each replay would cost more than capture gains.
constexpr size_t kLargestBackup = size_t{16} << 20U;

size_t position_of(c10::ArrayRef<Tensor> tensors, const Tensor& tensor) {
  return std::ranges::find_if(tensors, [&](const Tensor& own) { return own.is_same(tensor); }) -
         tensors.begin();
}

/// A tensor on the memory of `tensor`, which the recording can tell from all others on that memory.
Tensor stand_in_for(const Tensor& tensor) {
  return placed(tensor, storage_within(tensor.storage(), leaf::bytes(tensor), span_of(tensor)), 0);
}

bool overlap(const Tensor& one, const Tensor& other) {
  return std::less()(leaf::bytes(one), leaf::bytes(other) + span_of(other)) &&
         std::less()(leaf::bytes(other), leaf::bytes(one) + span_of(one));
}

/// Copies between two tensors of one layout.
void transfer(const Tensor& target, const Tensor& source) {
  const size_t span = span_of(target);
  if (span <= target.nbytes()) {
    std::copy_n(leaf::bytes(source), span, leaf::mutable_bytes(target));
  } else {
    copy_step(target, source)();
  }
}

void bump_version(const Tensor& tensor) {
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

/// Adds the tensors of `frame` that are not among `inputs` to the recording, and returns them.
std::vector<Tensor> add_outputs(Recording& recording, const Frame& frame,
                                c10::ArrayRef<Tensor> inputs) {
  std::vector<Tensor> outputs;
  frame.mapped([&](const Tensor& tensor) {
    if (!recording.refusal.empty() || position_of(inputs, tensor) < inputs.size() ||
        position_of(outputs, tensor) < outputs.size())
      return tensor;
    recording.add_output(outputs.emplace_back(tensor));
    const auto is_recast = [&](const Tensor& input) {
      return input.is_alias_of(tensor) && input.dtype() != tensor.dtype();
    };
    if (std::ranges::any_of(inputs, is_recast)) recording.refuse("it returns an input's bytes");
    return tensor;
  });
  return outputs;
}

/// A replay builds no graph. That loses nothing once the parameters in it have been overwritten.
bool loses_graph(const Tape& tape, c10::ArrayRef<Tensor> outputs,
                 c10::ArrayRef<Tensor> parameters) {
  const auto is_written = [&](const Tensor& parameter) {
    return std::ranges::any_of(tape.written(),
                               [&](const Tensor& own) { return own.is_alias_of(parameter); });
  };
  for (size_t at = 0; at < outputs.size(); ++at) {
    const bool is_parameter =
        tape.outputs()[at].origin == Origin::External && outputs[at].is_leaf();
    if (outputs[at].requires_grad() && !is_parameter)
      return std::ranges::none_of(parameters, is_written);
  }
  return false;
}

}  // namespace

Graph::Recorded Graph::record(const Function& function, const Arguments& arguments,
                              Inspector& inspector, Parameters* parameters) {
  using Autograd = Recording::Autograd;
  Frame frame = Frame::like(arguments, stand_in_for);
  const Values given = std::exchange(frame.results, {});
  const Arguments shown(given, Modes());
  const auto deliver = [&] {
    for (size_t at = 0; at < shown.tensors.size(); ++at) {
      if (version_of(shown.tensors[at]) > 0) bump_version(arguments.tensors[at]);
    }
    return frame.deliver(arguments.nodes, [&](const Tensor& tensor) {
      const size_t at = position_of(shown.tensors, tensor);
      return at < shown.tensors.size() ? arguments.tensors[at] : tensor;
    });
  };
  const std::vector<Tensor> known = parameters ? parameters->all() : std::vector<Tensor>();
  Gradients gradients(known);
  Recording recording(shown.tensors, parameters ? Autograd::Recorded : Autograd::Refused);
  std::string objection;
  try {
    objection = inspector.inspect([&] { recording.run([&] { frame.results = function(given); }); });
  } catch (...) {
    deliver();
    throw;
  }
  Recorded recorded{.results = deliver(), .refusal = std::move(objection)};
  if (!recorded.refusal.empty()) return recorded;
  if (shown.were_reshaped()) recording.refuse("it reshapes or locks an input in place");
  Gradients::Tensors inputs = shown.tensors;
  gradients.finish(recording, inputs);
  gradients.add_results(frame.results);
  recording.refuse(std::string(frame.obstacle()));
  const std::vector<Tensor> outputs = add_outputs(recording, frame, inputs);
  recorded.refusal = recording.refusal;
  if (!recorded.refusal.empty()) return recorded;
  for (AdamGroup& group : inspector.adam_groups()) follow_adam(recording, group);
  const std::shared_ptr<const Guard> guard = inspector.guard(recorded.refusal);
  if (!recorded.refusal.empty()) return recorded;
  if (parameters != nullptr && inspector.may_use_gradients()) {
    // What the call did with the gradients of new ones is not known.
    const bool has_reached_more = guard && parameters->add(guard->tensors());
    if (parameters->add(recording.externals.tensors()) || has_reached_more) return recorded;
  }
  const bool has_made_state =
      guard && std::ranges::any_of(guard->tensors(), [&](const Tensor& tensor) {
        return recording.has_made(tensor);
      });
  std::shared_ptr<Graph> graph;
  try {
    graph = std::make_shared<Graph>(recording, frame, inputs, outputs);
  } catch (const c10::Error& error) {
    recorded.refusal = c10::str("its replay cannot be prepared: ", error.what_without_backtrace());
    return recorded;
  }
  if (loses_graph(graph->tape, outputs, known)) {
    recorded.refusal = kNeedsGradients;
  } else if (graph->tape.backup_size() > kLargestBackup) {
    recorded.refusal = "it branches on a value after it has written to a large tensor";
  } else {
    graph->load(inputs, /*skips_unused=*/false);
    graph->guard = guard;
    graph->has_made_state = has_made_state;
    graph->gradients = std::move(gradients);
    recorded.graph = std::move(graph);
  }
  return recorded;
}

Graph::Graph(Recording& recording, const Frame& frame, c10::ArrayRef<Tensor> inputs,
             c10::ArrayRef<Tensor> outputs)
    : tape(recording) {
  for (size_t at = 0; at < outputs.size(); ++at)
    external_outputs_.push_back(tape.outputs()[at].origin == Origin::External ? outputs[at]
                                                                              : Tensor());
  frame_ = frame.mapped([&](const Tensor& tensor) {
    const size_t input = position_of(inputs, tensor);
    const bool is_input = input < inputs.size();
    const Place place{is_input, is_input ? input : position_of(outputs, tensor)};
    Tensor own = is_input ? tape.inputs()[input].buffer : tape.outputs()[place.position].view;
    places_.emplace(own.unsafeGetTensorImpl(), place);
    return own;
  });
}

bool Graph::can_copy(c10::ArrayRef<Tensor> inputs) const {
  for (size_t at = 0; at < inputs.size(); ++at) {
    const Tape::Input& own = tape.inputs()[at];
    const auto overlaps = [&](const Tensor& other) {
      return &other != &inputs[at] && overlap(inputs[at], other);
    };
    if (own.is_used && std::ranges::any_of(tape.written(), overlaps)) return false;
    if (own.is_written &&
        (std::ranges::any_of(inputs, overlaps) || std::ranges::any_of(tape.externals(), overlaps)))
      return false;
  }
  return true;
}

bool Graph::has_seen(c10::ArrayRef<Tensor> inputs) const {
  for (size_t at = 0; at < inputs.size(); ++at) {
    const Tensor& seen = tape.inputs()[at].buffer;
    const size_t span = span_of(seen);
    if (span <= seen.nbytes()
            ? !same_bits(leaf::bytes(seen), leaf::bytes(inputs[at]), span, seen.scalar_type())
            : !seen.equal(inputs[at]))
      return false;
  }
  return true;
}

void Graph::load(c10::ArrayRef<Tensor> inputs, bool skips_unused) const {
  for (size_t at = 0; at < inputs.size(); ++at) {
    const Tape::Input& own = tape.inputs()[at];
    if (own.is_used || !skips_unused) transfer(own.buffer, inputs[at]);
  }
}

std::optional<Values> Graph::replay(const Arguments& arguments, c10::ArrayRef<Tensor> inputs) {
  load(inputs, /*skips_unused=*/true);
  if (!tape.replay()) return std::nullopt;
  for (size_t at = 0; at < inputs.size(); ++at) {
    if (!tape.inputs()[at].is_written) continue;
    transfer(inputs[at], tape.inputs()[at].buffer);
    bump_version(inputs[at]);
  }
  // Outputs that share a buffer share its copy too.
  c10::SmallVector<Tensor, 8> outputs;
  for (const Tape::Output& output : tape.outputs()) {
    const Tensor& view = output.view;
    if (output.origin == Origin::External) {
      outputs.push_back(external_outputs_[outputs.size()]);
    } else if (output.origin == Origin::Input) {
      const Tensor& base = inputs[output.input];
      outputs.push_back(base.as_strided(view.sizes(), view.strides(),
                                        base.storage_offset() + view.storage_offset()));
    } else if (const Tape::Output* twin = std::find_if(
                   tape.outputs().data(), &output,
                   [&](const Tape::Output& other) { return other.view.is_alias_of(view); });
               twin != &output) {
      const Tensor& base = outputs[twin - tape.outputs().data()];
      outputs.push_back(placed(view, base.storage(), view.storage_offset()));
    } else {
      const size_t size = view.storage().nbytes();
      const bool is_whole = view.is_contiguous() && view.nbytes() == size;
      Tensor copy = is_whole ? leaf::allocate(view.sizes(), view.scalar_type())
                             : leaf::allocate({static_cast<int64_t>(size)}, at::kByte);
      std::copy_n(leaf::storage_bytes(view), size, leaf::mutable_bytes(copy));
      outputs.push_back(is_whole && copy.strides() == view.strides()
                            ? std::move(copy)
                            : placed(view, copy.storage(), view.storage_offset()));
    }
  }
  Values results = frame_.deliver(arguments.nodes, [&](const Tensor& tensor) {
    const Place place = places_.at(tensor.unsafeGetTensorImpl());
    return place.is_input ? inputs[place.position] : outputs[place.position];
  });
  gradients.deliver(results);
  return results;
}

std::optional<Graph::Checked> Graph::check(const Function& function, const Arguments& arguments,
                                           c10::ArrayRef<Tensor> inputs) {
  load(inputs, /*skips_unused=*/false);
  const std::optional<Tape::Effects> expected = tape.rehearse();
  if (!expected) return std::nullopt;
  Checked checked{.results = function(arguments.values)};
  // The tape's addresses are not to be used if the function has moved a tensor.
  if (!tape.is_current()) return checked;
  Frame frame{.nodes = {arguments.nodes.begin(), arguments.nodes.end()},
              .results = checked.results};
  gradients.add_results(frame.results);
  checked.difference = frame_.difference_from(frame, checked.results.size());
  if (!checked.difference.empty()) return checked;
  const Tape::Effects actual = tape.effects();
  if (!has_seen(inputs) || !actual.has_tensors_of(*expected)) {
    checked.difference = "a tensor that it writes in place";
  } else if (!actual.has_generators_of(*expected)) {
    checked.difference = "the state of the random number generator";
  }
  return checked;
}

bool Graph::bind_entries(const TensorDict& result, const TensorDict& targets,
                         std::vector<std::pair<Tensor, Tensor>>& pairs) const {
  const Entries& entries = result->entries();
  if (entries.size() != targets->entries().size()) return false;
  for (size_t at = 0; at < entries.size(); ++at) {
    const Value& value = entries.value(at);
    const Value* target = targets->entries().find_matching(entries, at);
    if (target == nullptr || !same_kind(value, *target)) return false;
    if (value.is_tensor()) {
      pairs.emplace_back(target->tensor(), value.tensor());
    } else if (!bind_entries(value.node(), target->node(), pairs)) {
      return false;
    }
  }
  return true;
}

Step Graph::bind(c10::ArrayRef<Tensor> inputs, const TensorDict& targets) {
  std::vector<std::pair<Tensor, Tensor>> pairs;
  const auto has_form = [](const Tensor& one, const Tensor& other) {
    return one.sizes() == other.sizes() && one.dtype() == other.dtype();
  };
  if (frame_.results.size() != 1 || !frame_.results[0].is_node() || !can_copy(inputs) ||
      !bind_entries(frame_.results[0].node(), targets, pairs) ||
      !std::ranges::equal(inputs, tape.inputs(), has_form, {}, &Tape::Input::buffer))
    return {};
  Steps before;
  Steps after;
  std::vector<bool> is_needed;
  for (size_t at = 0; at < inputs.size(); ++at) {
    const Tape::Input& own = tape.inputs()[at];
    is_needed.push_back(own.is_used);
    if (own.is_written) after.push_back(copy_step(inputs[at], own.buffer));
  }
  for (const auto& [target, source] : pairs) {
    if (!has_form(target, source)) return {};
    const Place place = places_.at(source.unsafeGetTensorImpl());
    if (place.is_input && target.is_same(inputs[place.position])) continue;
    const auto is_overwritten = [&](const auto& pair) {
      return overlap(pair.first, inputs[place.position]);
    };
    if (place.is_input && std::ranges::none_of(pairs, is_overwritten)) {
      after.push_back(copy_step(target, inputs[place.position]));
      continue;
    }
    if (place.is_input) {
      is_needed[place.position] = true;
    } else if (const Tape::Output& output = tape.outputs()[place.position];
               output.origin == Origin::Input) {
      is_needed[output.input] = true;
    }
    after.push_back(copy_step(target, source));
  }
  for (size_t at = 0; at < inputs.size(); ++at) {
    if (is_needed[at]) before.push_back(copy_step(tape.inputs()[at].buffer, inputs[at]));
  }
  return [this, before = std::move(before), after = std::move(after)] {
    for (const Step& step : before) step();
    if (!tape.replay()) return false;
    for (const Step& step : after) step();
    return true;
  };
}

}  // namespace tensorgrove::capture
