find_package(GTest REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)
include(GoogleTest)

add_executable(fresco_tests
  support/backend_fixture.cpp
  support/files.cpp
  support/grammars.cpp
  base/json_test.cpp
  base/procfs_test.cpp
  base/text_test.cpp
  quant/matrix_test.cpp
  checkpoint/adapter_config_test.cpp
  checkpoint/config_test.cpp
  checkpoint/gguf_test.cpp
  checkpoint/layouts_test.cpp
  checkpoint/safetensors_test.cpp
  tokenizer/tokenizer_test.cpp
  image/image_test.cpp
  chat/call_parser_test.cpp
  chat/prompt_test.cpp
  chat/reply_parser_test.cpp
  chat/tool_schema_test.cpp
  grammar/automaton_test.cpp
  grammar/combination_test.cpp
  grammar/guide_test.cpp
  grammar/object_test.cpp
  grammar/regex_test.cpp
  grammar/schema_test.cpp
  grammar/suite_test.cpp
  grammar/unique_test.cpp
  backend/accept_test.cpp
  backend/attention_test.cpp
  backend/expert_placement_test.cpp
  backend/feed_forward_test.cpp
  backend/head_test.cpp
  backend/invariance_test.cpp
  backend/logit_row_test.cpp
  backend/lora_test.cpp
  backend/rowwise_test.cpp
  backend/rules_test.cpp
  backend/vision_test.cpp
  backend/vulkan_test.cpp
  model/model_test.cpp
  model/real_shape_test.cpp
  schedule/load_test.cpp
  schedule/prefix_test.cpp
  schedule/sequence_test.cpp
  runtime/memory_plan_test.cpp
  runtime/memory_use_test.cpp
  runtime/ranks_test.cpp
  decode/starting_canvas_test.cpp
  engine/engine_test.cpp
  engine/generation_test.cpp
  engine/load_test.cpp
  engine/picture_cache_test.cpp
  engine/request_queue_test.cpp
  engine/sharing_test.cpp
  benchmark/workload_test.cpp
  check/check_test.cpp
  markdown/markdown_test.cpp
  cli/catalogue_test.cpp
  cli/live_canvas_test.cpp
  protocol/nothing_lost_test.cpp
  protocol/request_test.cpp
  protocol/template_test.cpp)
target_include_directories(fresco_tests PRIVATE .)
target_link_libraries(fresco_tests PRIVATE fresco_cli fresco GTest::gmock_main hwy::hwy ${RAPIDCHECK_LIBRARY})
target_compile_options(fresco_tests PRIVATE $<$<CONFIG:Release>:-O1>)  # they compile in half the time

# Tests name their files from the project's root. Property tests have a fixed seed.
gtest_discover_tests(fresco_tests
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DISCOVERY_MODE PRE_TEST
  NO_PRETTY_VALUES
  TEST_FILTER "-PlannedMemory.*:RealShape.*"
  PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1" TIMEOUT 300)
# These need the card alone. They measure the memory in use on all of it, or take most of that memory.
gtest_discover_tests(fresco_tests
  DISCOVERY_MODE PRE_TEST
  NO_PRETTY_VALUES
  TEST_FILTER "PlannedMemory.*:RealShape.*"
  PROPERTIES RUN_SERIAL ON TIMEOUT 300)

foreach(folder checkpoint cli decode hub image packaging server tools vulkan)
  add_test(NAME ${folder}
    COMMAND Python3::Interpreter -m pytest -q -rs -p no:cacheprovider tests/${folder}
            --junitxml=${PROJECT_BINARY_DIR}/test-reports/${folder}.xml
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT "FRESCO_BINARY=$<TARGET_FILE:fresco_main>")
endforeach()

# Further arguments go to fresco, and the last one also names the test. A golden that has a folder of the same name is
# for that adapter.
function(add_parity_test golden model device ranks)
  string(REGEX REPLACE ":.*" "" kind ${device})
  if(ARGN)
    list(GET ARGN -1 kernels)
    string(APPEND kind _${kernels})
  endif()
  if(IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/parity/${golden})
    list(APPEND ARGN --lora tests/parity/${golden})
  endif()
  add_test(NAME parity.${golden}.${kind}.${ranks}
    COMMAND Python3::Interpreter tests/parity/parity.py tests/parity/${golden}.json
            -- $<TARGET_FILE:fresco_main> generate -m ${model} --device ${device} --tensor-parallel ${ranks} ${ARGN}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(parity.${golden}.${kind}.${ranks} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

foreach(device cpu cuda)
  add_parity_test(tiny models/demo ${device} 1)
  add_parity_test(probe tests/parity/probe-model ${device} 1)
  add_parity_test(probe-adapter tests/parity/probe-model ${device} 1)
endforeach()
foreach(device cpu cuda:0,0)
  add_parity_test(tiny models/demo ${device} 2)
  add_parity_test(probe tests/parity/probe-model ${device} 2)
  add_parity_test(probe-adapter tests/parity/probe-model ${device} 2)
endforeach()
add_parity_test(tiny models/demo cpu 4)
add_parity_test(tiny models/demo cuda 1 --cuda-kernels sm86)
add_parity_test(probe tests/parity/probe-model cuda 1 --cuda-kernels sm86)
add_parity_test(probe-adapter tests/parity/probe-model cuda 1 --cuda-kernels sm86)
foreach(kernels matrix plain)
  add_parity_test(tiny models/demo vulkan 1 --vulkan-kernels ${kernels})
  add_parity_test(probe tests/parity/probe-model vulkan 1 --vulkan-kernels ${kernels})
  add_parity_test(probe-adapter tests/parity/probe-model vulkan 1 --vulkan-kernels ${kernels})
endforeach()

if(FRESCO_CUDA)
  find_program(CUOBJDUMP cuobjdump HINTS ${CUDAToolkit_BIN_DIR} REQUIRED)
  add_executable(occupancy_test backend/occupancy_test.cpp)
  target_link_libraries(occupancy_test PRIVATE fresco_cuda_launch GTest::gtest_main)
  target_compile_definitions(occupancy_test PRIVATE
    FRESCO_DUMP_KERNELS="${CUOBJDUMP} --dump-resource-usage --dump-elf '$<TARGET_FILE:fresco_cuda>'")
  add_dependencies(occupancy_test fresco_cuda)
  gtest_discover_tests(occupancy_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endif()

# Lets the Python tests set the decoders beside Pillow's.
add_executable(print_pixels image/print_pixels.cpp)
target_link_libraries(print_pixels PRIVATE fresco_image)

# Lets them try old drivers and old cards.
add_library(stand_in_driver MODULE support/stand_in_driver.cpp)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY stand-in-driver)

# Without libFuzzer the targets are only compiled, so that they keep up with the code.
foreach(name checkpoint constraint image reply request tokenizer)
  if(FRESCO_SANITIZE MATCHES fuzzer)
    add_executable(fuzz_${name} fuzz/${name}.cpp)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT fuzz/${name}.cpp)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fresco_protocol fresco)
endforeach()
