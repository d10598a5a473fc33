#pragma once

#define CUKILN_API __attribute__((visibility("default")))
