# Libraries come from `prefix` and `sysroot`, which check-aarch64 fills in the build folder. Those that are only headers
# come from the project's own environment, which is searched last.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES WORK HOST_PREFIX)
set(tools ${CMAKE_CURRENT_LIST_DIR}/../.pixi/envs/aarch64/bin)
set(prefix ${WORK}/prefix)
set(CMAKE_CXX_COMPILER ${tools}/aarch64-conda-linux-gnu-g++)
set(CMAKE_AR ${tools}/aarch64-conda-linux-gnu-ar CACHE FILEPATH "")
set(CMAKE_RANLIB ${tools}/aarch64-conda-linux-gnu-ranlib CACHE FILEPATH "")
set(CMAKE_SYSROOT ${WORK}/sysroot)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(CMAKE_PREFIX_PATH ${prefix} ${CMAKE_SYSROOT}/usr)
set(CMAKE_FIND_ROOT_PATH ${prefix})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)

# The compiler does not know of Debian's folders for each architecture.
set(debian_headers ${CMAKE_SYSROOT}/usr/include/${CMAKE_LIBRARY_ARCHITECTURE})
set(debian_libraries ${CMAKE_SYSROOT}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
set(CMAKE_CXX_FLAGS_INIT
  "-B${debian_libraries} -isystem ${prefix}/include -idirafter ${debian_headers} -idirafter ${HOST_PREFIX}/include")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-L${prefix}/lib -Wl,-rpath,${prefix}/lib,-rpath-link,${prefix}/lib:${debian_libraries}")
set(CMAKE_SHARED_LINKER_FLAGS_INIT ${CMAKE_EXE_LINKER_FLAGS_INIT})

# pkg-config puts the sysroot before every path, and conda-forge's are already whole.
set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_LIBDIR} ${prefix}/lib/pkgconfig:${debian_libraries}/pkgconfig)
