include(CMakePackageConfigHelpers)

install(TARGETS fresco_main fresco_server_main DESTINATION bin)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/models/demo/ DESTINATION ${FRESCO_DEMO_MODEL})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE fresco.service DESTINATION share/fresco)

install(TARGETS fresco_shared EXPORT fresco DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/fresco DESTINATION include)
install(EXPORT fresco FILE frescoConfig.cmake NAMESPACE fresco:: DESTINATION lib/cmake/fresco)
write_basic_package_version_file(frescoConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/frescoConfigVersion.cmake DESTINATION lib/cmake/fresco)

# The program writes its own completions, so they cannot fall behind its flags.
function(fresco_completions shell file folder)
  add_custom_command(OUTPUT ${file} COMMAND fresco_main completions ${shell} > ${file} DEPENDS fresco_main)
  add_custom_target(fresco_${shell}_completions ALL DEPENDS ${file})
  add_dependencies(fresco_installables fresco_${shell}_completions)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${file} DESTINATION share/${folder})
endfunction()

add_custom_target(fresco_installables DEPENDS fresco_shared)
fresco_completions(bash fresco.bash bash-completion/completions)
fresco_completions(zsh _fresco zsh/site-functions)
fresco_completions(fish fresco.fish fish/vendor_completions.d)
