#include "cli/commands.h"

int main(int argc, char** argv) { return fresco::cli::run_program({argv + 1, argv + argc}); }
