#pragma once

#include "tensorgrove/storage/content.h"
#include "tensorgrove/storage/json.h"

/// Nested tensors as files hold them: a table of the rows' shapes, and their values end to end.
namespace tensorgrove::storage {

Tensor row_sizes(const Tensor& nested);
/// The number of elements in all rows. Throws unless `sizes` is such a table.
int64_t count_elements(const Tensor& sizes);
/// A strided nested tensor that is a view of `flat`.
Tensor view_rows(const Tensor& flat, const Tensor& sizes);

/// The shape of a jagged tensor's rows, with null for the dimension that varies.
Json describe_jagged(const Tensor& jagged);
/// Rebuilds a jagged tensor. It is a view of `flat` if its rows vary in their first dimension.
Tensor jagged_rows(const Tensor& flat, const Tensor& sizes, const Json& description);

/// The bytes of a dense or nested tensor, or without `copies_values`, as many zeros.
Content content_of(const char* op, const Trail& trail, const Tensor& tensor,
                   bool copies_values = true);

}  // namespace tensorgrove::storage
