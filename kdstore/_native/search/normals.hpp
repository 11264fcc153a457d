// The shape of each stored point's neighbourhood, in flat 3-D.
#pragma once

#include "search/batch.hpp"
#include "search/scale.hpp"

namespace kd {

// Writes three numbers for each row of a batch of stored points, in both arrays: the direction in
// which its neighbours and itself spread least, and the rising eigenvalues of their covariance.
// They are the nearest `k` within `radius`, or with a `k` of 0 all within it.
void find_normals(const Forest& forest, const Space& space, const Batch& batch, u64 k,
                  double radius, double* normals, double* eigenvalues, Job& job);

}  // namespace kd
