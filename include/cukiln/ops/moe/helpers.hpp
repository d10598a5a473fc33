// Part of <cukiln/ops/moe.hpp>.
#pragma once

#include <cukiln/operation/binding.hpp>

namespace cukiln::moe {

using cukiln::Allocate;

}  // namespace cukiln::moe
