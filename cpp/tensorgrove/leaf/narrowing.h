#pragma once

#include "tensorgrove/leaf/route.h"

/// Checks that a cast loses no data. A float may be rounded to another floating type, but not to
/// infinity. Every other number must stay exactly as it is. The checks throw a c10::Error, so that
/// `naming_entry` can add the key.
namespace tensorgrove::leaf {

/// Throws unless `dtype` holds all of `values`. Under a tracer, adds an assertion to the graph.
void check_holds(const Router& router, at::ScalarType dtype, const Tensor& values);

void check_holds(at::ScalarType dtype, const at::Scalar& number);

/// Whether `dtype` holds all of `values`, which must be readable.
bool holds(const Router& router, at::ScalarType dtype, const Tensor& values);

}  // namespace tensorgrove::leaf
