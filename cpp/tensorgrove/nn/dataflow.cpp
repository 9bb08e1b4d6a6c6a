#include "tensorgrove/nn/dataflow.h"

#include <algorithm>

#include "tensorgrove/core/error.h"

namespace tensorgrove::nn {
namespace {

using Paths = std::vector<Path>;

bool has(const Paths& keys, const Path& key) { return std::ranges::find(keys, key) != keys.end(); }

bool covers(const Paths& keys, const Path& key) {
  return std::ranges::any_of(keys, [&](const Path& other) { return is_under(key, other); });
}

/// Whether one of `keys` is `key`, holds it or lies below it.
bool touches(const Paths& keys, const Path& key) {
  return covers(keys, key) ||
         std::ranges::any_of(keys, [&](const Path& other) { return is_under(other, key); });
}

void append(Paths& keys, const Paths& more) { keys.insert(keys.end(), more.begin(), more.end()); }

/// Sets the keys of a sequence from those of its steps.
void link(Dataflow& sequence) {
  Paths reads;
  Paths writes;
  for (const Dataflow& step : sequence.steps) {
    for (const Path& key : step.in_keys) {
      if (!has(writes, key) && !has(reads, key)) reads.push_back(key);
    }
    for (const Path& key : step.out_keys) {
      std::erase(writes, key);
      writes.push_back(key);
    }
  }
  sequence.in_keys = std::move(reads);
  sequence.out_keys = std::move(writes);
}

/// Drops the steps that lack an input. Returns whether anything is left.
bool keep_runnable(Dataflow& flow, const Paths& given, Paths& written) {
  if (flow.steps.empty()) {
    const bool can_run = std::ranges::all_of(
        flow.in_keys, [&](const Path& key) { return covers(given, key) || touches(written, key); });
    if (can_run) append(written, flow.out_keys);
    return can_run;
  }
  std::vector<Dataflow> kept;
  for (Dataflow& step : flow.steps) {
    if (keep_runnable(step, given, written)) kept.push_back(std::move(step));
  }
  flow.steps = std::move(kept);
  return !flow.steps.empty();
}

/// Drops the steps whose results nothing wants. Returns whether anything is left.
bool keep_needed(Dataflow& flow, Paths& wanted) {
  if (flow.steps.empty()) {
    const bool is_needed =
        std::ranges::any_of(flow.out_keys, [&](const Path& key) { return touches(wanted, key); });
    if (is_needed) append(wanted, flow.in_keys);
    return is_needed;
  }
  std::vector<Dataflow> kept;
  Paths wanted_within = wanted;
  std::ranges::reverse(flow.steps);
  for (Dataflow& step : flow.steps) {
    if (keep_needed(step, wanted_within)) kept.push_back(std::move(step));
  }
  std::ranges::reverse(kept);
  flow.steps = std::move(kept);
  link(flow);
  append(wanted, flow.in_keys);
  return !flow.steps.empty();
}

}  // namespace

Dataflow chain(std::vector<Dataflow> steps) {
  Dataflow sequence{.steps = std::move(steps)};
  for (size_t i = 0; i < sequence.steps.size(); ++i) sequence.steps[i].position = i;
  link(sequence);
  return sequence;
}

Dataflow select_subsequence(const Dataflow& sequence, const Selection& selection) {
  const Paths given = selection.in_keys.value_or(sequence.in_keys);
  const Paths asked = selection.out_keys.value_or(sequence.out_keys);
  Dataflow part = sequence;
  Paths written;
  Paths wanted = asked;
  if (!keep_runnable(part, given, written) || !keep_needed(part, wanted)) {
    fail(ErrorKind::Value, "select_subsequence: no module leads from the in_keys ",
         c10::ArrayRef<Path>(given), " to the out_keys ", c10::ArrayRef<Path>(asked));
  }
  return part;
}

}  // namespace tensorgrove::nn
