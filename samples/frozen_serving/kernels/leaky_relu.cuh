#pragma once

inline __device__ float leaky_relu(float x) { return x < 0 ? x * SLOPE : x; }
