// NVRTC declares size_t and ptrdiff_t itself.
#pragma once

#ifndef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#endif
