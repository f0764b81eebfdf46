# Compiles for arm64 macOS, and links nothing. The libraries' headers are those of the project's own environment.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_CXX_COMPILER ${CMAKE_CURRENT_LIST_DIR}/../.pixi/envs/macos/bin/zig c++ -target aarch64-macos.13.0)
# Zig would add debug information and a sanitizer. `-c` keeps CMake from linking as it identifies the compiler.
set(CMAKE_CXX_FLAGS_INIT "-c -g0 -fno-sanitize=undefined")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_INSTALL_NAME_TOOL false CACHE FILEPATH "")
set(CMAKE_PROJECT_INCLUDE ${CMAKE_CURRENT_LIST_DIR}/without_linking.cmake)
