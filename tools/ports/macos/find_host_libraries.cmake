# A package counts as found only with its library, so Linux's must pass for those of macOS.
list(APPEND CMAKE_FIND_LIBRARY_SUFFIXES .so)
