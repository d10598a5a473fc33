#include /* why */ < angled / header.h>
#include "quoted.cuh"
% : include_next<next.h>
#inc\
lude NAMED_BY(macro)
#if __has_include("probed.h")
#error don't
#endif
    // #include "commented.h"
    const char* raw = R"x(
#include "in_a_string.h"
)x";
int number = 1'000;
char quote = '"';
