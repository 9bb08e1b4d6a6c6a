#pragma once

#include "tensorgrove/storage/content.h"
#include "tensorgrove/storage/json.h"

/// Nested tensors as files hold them: a table with the sizes of each row, and the rows end to end.
namespace tensorgrove::storage {

Tensor row_sizes(const Tensor& nested);
/// The number of elements in all rows. Throws unless `sizes` is such a table.
int64_t count_elements(const Tensor& sizes);
/// A strided nested tensor that is a view of `flat`.
Tensor view_rows(const Tensor& flat, const Tensor& sizes);

/// What the table does not tell of a jagged tensor: the shape of a row, with null where it varies.
Json describe_jagged(const Tensor& jagged);
/// A jagged tensor again. It is a view of `flat` if its rows vary in their first dimension.
Tensor jagged_rows(const Tensor& flat, const Tensor& sizes, const Json& description);

/// The values of any tensor, or as many zeros.
Content content_of(const char* op, const Trail& trail, const Tensor& tensor,
                   bool copies_values = true);

}  // namespace tensorgrove::storage
