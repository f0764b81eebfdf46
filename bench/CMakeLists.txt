foreach(name constraint picture prompt schemas serving)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE fresco_server fresco_shared)
endforeach()
target_link_libraries(bench_serving PRIVATE httplib::httplib)

# It calls the backends, which the shared library keeps to itself.
add_executable(bench_kernels kernels.cpp)
target_link_libraries(bench_kernels PRIVATE fresco_benchmark fresco)
