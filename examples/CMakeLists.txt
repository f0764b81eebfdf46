cmake_minimum_required(VERSION 3.25)
project(fresco_example LANGUAGES CXX)

if(NOT TARGET fresco::fresco)
  find_package(fresco 0.1 REQUIRED)
endif()

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE fresco::fresco)
