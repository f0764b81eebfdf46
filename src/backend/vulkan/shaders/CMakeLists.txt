# Compiles each shader to a list of SPIR-V words, and embeds them all in the library fresco_shaders.
find_program(GLSLC glslc REQUIRED)
add_library(fresco_shaders STATIC ${CMAKE_CURRENT_BINARY_DIR}/spirv.cpp)
target_link_libraries(fresco_shaders PRIVATE fresco_headers)

# A shader with a type of operand, such as HALF, gets a name such as gemm_half.
function(add_shader source)
  string(JOIN _ name ${source} ${ARGN})
  string(TOLOWER ${name} name)
  list(TRANSFORM ARGN PREPEND -D)
  set(words ${CMAKE_CURRENT_BINARY_DIR}/${name}.words)
  add_custom_command(OUTPUT ${words}
    COMMAND ${GLSLC} --target-env=vulkan1.2 -Werror -mfmt=num ${ARGN} -MD -MF ${words}.d -o ${words}
            ${CMAKE_CURRENT_SOURCE_DIR}/${source}.comp
    DEPENDS ${source}.comp
    DEPFILE ${words}.d)
  target_sources(fresco_shaders PRIVATE ${words})
  set(shader_cases "${shader_cases}
  if (shader == \"${name}\") {
    static constexpr std::uint32_t kWords[] = {
#include \"${name}.words\"
    };
    return kWords;
  }" PARENT_SCOPE)
endfunction()

foreach(source accept adapt_schedule add_rms_norm choose_experts cut_patches embed join_splits list_tiles lora
               patch_rope pool_patches rank_tokens read_all rope sample soft_state temper to_half to_int8)
  add_shader(${source})
endforeach()
foreach(operands HALF FLOAT)
  add_shader(attention ${operands})
  add_shader(gemm ${operands})
endforeach()
add_shader(gemm INT8)

configure_file(../spirv.cpp.in spirv.cpp @ONLY)
