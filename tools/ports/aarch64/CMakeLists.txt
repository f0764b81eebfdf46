# What tools/ports/check-aarch64 builds: fresco, and the tests of the code whose results depend on the processor.
cmake_minimum_required(VERSION 3.25)
project(fresco_aarch64 LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(root ${PROJECT_SOURCE_DIR}/../../..)

# An empty package file stops fresco from finding the host's simdutf.
file(TOUCH ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/simdutf-config.cmake)
add_library(scalar_simdutf STATIC scalar_simdutf.cpp)
add_library(simdutf::simdutf ALIAS scalar_simdutf)

add_subdirectory(${root} fresco)

# The arithmetic is optimised as in a release. The rest is not, and shares a precompiled header, to build sooner.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(common_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(common_headers PRIVATE fresco_headers)
target_precompile_headers(common_headers PRIVATE
  <algorithm> <chrono> <filesystem> <fstream> <functional> <ranges> <thread> <fmt/ranges.h> <nlohmann/json.hpp>)
get_directory_property(project_options DIRECTORY ${root} COMPILE_OPTIONS)
target_compile_options(common_headers PRIVATE ${project_options})
get_directory_property(targets DIRECTORY ${root}/src BUILDSYSTEM_TARGETS)
foreach(target ${targets})
  get_target_property(type ${target} TYPE)
  if(target MATCHES "^fresco_(backend|base|cpu|image|quant)$")
    target_compile_options(${target} PRIVATE -O3)
  elseif(type STREQUAL STATIC_LIBRARY)
    target_precompile_headers(${target} REUSE_FROM common_headers)
  endif()
endforeach()

find_package(GTest REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)
file(GLOB tests CONFIGURE_DEPENDS ${root}/tests/backend/*_test.cpp ${root}/tests/quant/*_test.cpp)
list(FILTER tests EXCLUDE REGEX occupancy_test)  # it reads CUDA's code
add_executable(backend_tests ${tests} ${root}/tests/support/backend_fixture.cpp ${root}/tests/support/files.cpp)
target_include_directories(backend_tests PRIVATE ${root}/tests)
target_link_libraries(backend_tests PRIVATE fresco GTest::gmock_main hwy ${RAPIDCHECK_LIBRARY})
target_compile_options(backend_tests PRIVATE ${project_options} -O1)
