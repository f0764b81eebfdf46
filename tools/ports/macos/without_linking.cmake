# A package counts as found only with its library, so Linux's must pass for those of macOS.
list(APPEND CMAKE_FIND_LIBRARY_SUFFIXES .so)

# Some objects are built only after a program has been linked.
set(CMAKE_CXX_CREATE_SHARED_LIBRARY "<CMAKE_COMMAND> -E touch <TARGET>")
set(CMAKE_CXX_LINK_EXECUTABLE "<CMAKE_COMMAND> -E touch <TARGET>")
