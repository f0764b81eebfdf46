cmake_minimum_required(VERSION 3.25)
project(fresco VERSION 0.1.0 DESCRIPTION "An engine for DiffusionGemma" LANGUAGES CXX)

option(FRESCO_CUDA "Build the CUDA backend" OFF)
option(FRESCO_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
set(FRESCO_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread; with Clang, fuzzer too")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(FRESCO_CUDA)
  # Other cards compile Ada's PTX on first use. Hopper's own kernels are always built for sm_90a.
  set(CMAKE_CUDA_ARCHITECTURES "80-real;89;90-real;100-real;120-real" CACHE STRING "CUDA architectures")
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  find_package(CUDAToolkit 12.9 REQUIRED)
endif()

find_package(CLI11 REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(fmt REQUIRED)
find_package(GIF REQUIRED)
find_package(httplib REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(prometheus-cpp REQUIRED)
find_package(simdutf REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(image_libraries REQUIRED IMPORTED_TARGET libexif libpng libturbojpeg>=3 libwebp libwebpdemux)
pkg_check_modules(line_editing REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(markdown_parser REQUIRED IMPORTED_TARGET libcmark-gfm)

# The server needs neither TLS nor compression, but a backlog above the library's 5.
if(NOT HTTPLIB_IS_COMPILED)
  set_target_properties(httplib::httplib PROPERTIES
    INTERFACE_COMPILE_DEFINITIONS CPPHTTPLIB_LISTEN_BACKLOG=4096
    INTERFACE_LINK_LIBRARIES Threads::Threads)
endif()

# The demo model lies at the same place relative to the binary, built or installed.
set(FRESCO_DEMO_MODEL share/fresco/demo-model)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/fresco)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/models/demo ${PROJECT_BINARY_DIR}/${FRESCO_DEMO_MODEL} SYMBOLIC)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Plain code must give the bits that it gives on x86-64, whose baseline has no FMA. The kernels ask for FMA by name.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fsigned-char>")
endif()
if(FRESCO_SANITIZE)
  string(REPLACE fuzzer fuzzer-no-link sanitizers ${FRESCO_SANITIZE})
  add_compile_options(-fsanitize=${sanitizers} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${sanitizers})
endif()
add_subdirectory(src)
add_subdirectory(packaging)

if(FRESCO_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
