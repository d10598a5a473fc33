// The operation kit: all that a description needs. docs/operations.md explains it.
#pragma once

#include <cukiln/operation/registry.hpp>
