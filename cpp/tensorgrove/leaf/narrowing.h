#pragma once

#include "tensorgrove/leaf/route.h"

/// What a dtype can hold. A floating type rounds other floats, short of infinity. Every other
/// number must stay exactly as it is. Both checks throw as ATen does, for `naming_entry`.
namespace tensorgrove::leaf {

/// Throws unless `dtype` holds all of `values`. A graph that is being recorded gets an assertion.
void check_holds(const Router& router, at::ScalarType dtype, const Tensor& values);

void check_holds(at::ScalarType dtype, const at::Scalar& number);

/// Whether `dtype` holds all of `values`, which must be readable.
bool holds(const Router& router, at::ScalarType dtype, const Tensor& values);

}  // namespace tensorgrove::leaf
