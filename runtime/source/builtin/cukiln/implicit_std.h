// What nvcc's own headers happen to declare in std.
#pragma once

#include "../cmath"
#include "../cstdint"
#include "../cstdlib"
#include "../limits"
#include "../type_traits"
#include "../utility"
