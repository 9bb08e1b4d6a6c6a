#pragma once

#include "tensorgrove/env/env_specs.h"
#include "tensorgrove/env/rows.h"

/// Done flags and reset masks. All environments share this one treatment of them.
namespace tensorgrove {

/// Gives the flags in `data` their specs' shapes and derives the missing ones: "done" is
/// "terminated" or "truncated", and a lone "done" means terminated. Throws for "done" and
/// "truncated" without "terminated", which cannot be told.
void complete_done(const StepPlan& plan, c10::IntArrayRef lead, const TensorDict& data);

/// The flags of `group` whose union stands in for the missing flag `name`. With none it is false.
c10::SmallVector<Key, 2> sources_of_flag(const DoneGroup& group, const Key& name,
                                         c10::function_ref<bool(const Key&)> is_given);

/// Whether an episode has ended anywhere in the batch.
bool any_done(const StepPlan& plan, const TensorDict& data);

/// The flags of `data` that `any_done` and `done_rows` read.
TensorDict ending_flags(const StepPlan& plan, const TensorDict& data);
/// Which elements of the batch have ended.
Tensor done_rows(const StepPlan& plan, const TensorDict& data);

/// Sets each group's reset mask from its flags.
void write_reset_masks(const StepPlan& plan, const TensorDict& data);

/// Throws if `fresh` is done in a row that `input`, which may be undefined, asked to reset.
void check_not_done(const StepPlan& plan, const TensorDict& input, const TensorDict& fresh);

/// What `check_not_done` reads of both, as one container that can stand for either.
TensorDict flags_and_masks(const StepPlan& plan, const TensorDict& input, const TensorDict& fresh);

/// The positions of the first `rank` batch dimensions in which `input`, which may be undefined,
/// asks for a reset of anything. Undefined if it has no mask, and so asks for all.
Tensor reset_rows(const StepPlan& plan, const TensorDict& input, size_t rank);

/// Updates `input` with the rows of `fresh` that its reset masks pick, and removes the masks. The
/// other rows keep their values, or are zero where `input` lacks the entry. No tensor of `input`
/// is written to. An outer mask overrides those inside it.
void merge_reset(const StepPlan& plan, const TensorDict& input, const TensorDict& fresh);

/// Reshapes the tensor that `data` has for `entry` to `lead` followed by the spec's shape, unless
/// that varies. Throws if it has another number of elements.
void fit_to_spec(const char* op, const TensorDict& data, const SpecItem& entry,
                 c10::IntArrayRef lead);

}  // namespace tensorgrove
