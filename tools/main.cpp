#include "tools/cli/tool.hpp"

int main(int argc, char** argv) { return cukiln::cli::run_tool({argv + 1, argv + argc}); }
