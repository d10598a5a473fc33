// All that a program needs to compile and launch its own templates. The shipped operations are in
// <cukiln/ops/>.
#pragma once

#include <cukiln/gpu_resources.hpp>
#include <cukiln/runtime.hpp>
#include <cukiln/tensor_map.hpp>
#include <cukiln/tuning.hpp>
#include <cukiln/version.hpp>
