#pragma once

#include <cukiln/ops/activation.hpp>
