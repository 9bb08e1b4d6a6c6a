#pragma once

#include "containers/bind.h"

/// The bindings of files, tables and messages between ranks.
namespace tensorgrove::python {

void bind_buckets(nb::module_& module);
void bind_storage(nb::module_& module);
void bind_stores(nb::module_& module);
void bind_tables(nb::module_& module);

}  // namespace tensorgrove::python
