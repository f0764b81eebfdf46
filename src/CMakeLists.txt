# Each folder is one library, and uses only those listed before it.
function(fresco_library name folder)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  list(TRANSFORM arg_SOURCES PREPEND ${folder}/)
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# What it takes to compile against the engine's own headers.
add_library(fresco_headers INTERFACE)
target_include_directories(fresco_headers INTERFACE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(fresco_headers INTERFACE JSON_DIAGNOSTIC_POSITIONS=1)  # gives the order of a schema's keys
target_link_libraries(fresco_headers INTERFACE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

fresco_library(fresco_base base
  SOURCES descriptor.cpp digest.cpp host.cpp json.cpp mapped_file.cpp os_linux.cpp os_macos.cpp procfs.cpp
          sampling_numbers.cpp text.cpp thread_pool.cpp
  PUBLIC fresco_headers
  PRIVATE hwy::hwy hwy::hwy_contrib OpenSSL::Crypto simdutf::simdutf)

fresco_library(fresco_quant quant SOURCES matrix.cpp rounding.cpp row.cpp PUBLIC fresco_base PRIVATE hwy::hwy)
set_property(SOURCE quant/rounding.cpp PROPERTY COMPILE_OPTIONS -Wno-psabi)  # its vectors never leave the file

fresco_library(fresco_checkpoint checkpoint
  SOURCES adapter.cpp adapter_config.cpp checkpoint.cpp config.cpp damage.cpp gguf.cpp gguf_blocks.cpp
          gguf_checkpoint.cpp output_folder.cpp quantised.cpp raw_tensors.cpp safetensors.cpp schemes.cpp synthetic.cpp
          warnings.cpp writer.cpp
  PUBLIC fresco_quant)

fresco_library(fresco_tokenizer tokenizer SOURCES decoder.cpp tokenizer.cpp PUBLIC fresco_base)

fresco_library(fresco_image image
  SOURCES codecs.cpp decode.cpp gif.cpp jpeg.cpp png.cpp resize.cpp webp.cpp
  PUBLIC fresco_base
  PRIVATE GIF::GIF PkgConfig::image_libraries)

fresco_library(fresco_chat chat
  SOURCES call_parser.cpp content.cpp conversation.cpp markers.cpp prompt.cpp prompt_writer.cpp reply_parser.cpp
          schema_references.cpp stop_filter.cpp tool_format.cpp tool_names.cpp tool_schema.cpp
  PUBLIC fresco_tokenizer)

fresco_library(fresco_grammar grammar
  SOURCES automaton.cpp cases.cpp dfa.cpp distinct_reader.cpp draft.cpp formats.cpp guide.cpp lexicon.cpp members.cpp
          negation.cpp notation.cpp numbers.cpp overlap.cpp path_search.cpp references.cpp regex.cpp regex_parser.cpp
          reply_grammar.cpp rules.cpp schema.cpp schema_compiler.cpp schema_set.cpp spelling.cpp stacks.cpp
  PUBLIC fresco_chat)

fresco_library(fresco_backend backend SOURCES batch.cpp expert_placement.cpp rank_group.cpp PUBLIC fresco_quant)

fresco_library(fresco_cpu backend/cpu
  SOURCES attention.cpp cpu_backend.cpp feed_forward.cpp flash_tile.cpp gemm.cpp head.cpp logit_row.cpp lora.cpp
          memory_costs.cpp neon_int8_gemm.cpp panel_math.cpp panels.cpp rowwise.cpp vision.cpp
  PUBLIC fresco_backend
  PRIVATE hwy::hwy)

# What even a build without CUDA knows about cards.
fresco_library(fresco_driver backend/cuda
  SOURCES driver.cpp memory_costs.cpp
  PUBLIC fresco_base
  PRIVATE ${CMAKE_DL_LIBS})

if(FRESCO_CUDA)
  fresco_library(fresco_cuda_launch backend/cuda/launch
    SOURCES occupancy.cpp queue.cpp runtime.cpp weight_tiles.cpp
    PUBLIC fresco_backend
    PRIVATE CUDA::cudart_static)
  fresco_library(fresco_sm90 backend/cuda/sm90
    SOURCES attention.cu head.cu linear.cu moe.cu plain_gemm.cu tensor_map.cpp
    PRIVATE fresco_cuda_launch CUDA::cudart_static)
  fresco_library(fresco_cuda backend/cuda
    SOURCES cuda_backend.cpp expert_fetcher.cpp gemm_runner.cpp nccl.cpp shared_card.cpp uploader.cpp
            kernels/accept.cu kernels/adaptive.cu kernels/all_reduce.cu kernels/bandwidth.cu kernels/embed.cu
            kernels/geglu.cu kernels/lora.cu kernels/moe_router.cu kernels/rms_norm.cu kernels/rope.cu
            kernels/sample.cu kernels/soft_state.cu kernels/vision.cu
            sm80/attention.cu sm80/gemm.cu sm80/head.cu sm80/plain_gemm.cu sm80/round_to_int8.cu
    PUBLIC fresco_backend
    PRIVATE fresco_cuda_launch fresco_driver fresco_sm90 CUDA::cudart_static ${CMAKE_DL_LIBS})
  set_target_properties(fresco_sm90 PROPERTIES CUDA_ARCHITECTURES 90a-real)
  foreach(target fresco_cuda fresco_sm90)
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo>")
  endforeach()
endif()

add_subdirectory(backend/vulkan/shaders)
fresco_library(fresco_vulkan backend/vulkan
  SOURCES attention.cpp device.cpp feed_forward.cpp gemm.cpp gpu.cpp head.cpp memory.cpp pass.cpp queue.cpp rowwise.cpp
          shader_layouts.cpp strips.cpp tiles.cpp vma.cpp vulkan_backend.cpp weights.cpp
  PUBLIC fresco_backend
  PRIVATE fresco_shaders Vulkan::Headers ${CMAKE_DL_LIBS})
target_include_directories(fresco_vulkan SYSTEM PRIVATE ${VMA_INCLUDE_DIR})
target_compile_definitions(fresco_vulkan PRIVATE VK_NO_PROTOTYPES
  VULKAN_HPP_NO_SMART_HANDLE VULKAN_HPP_NO_SPACESHIP_OPERATOR)  # these two only save time in compiling

fresco_library(fresco_model model
  SOURCES buffers.cpp deltas.cpp kv_cache.cpp model.cpp shard.cpp vision_tower.cpp weights.cpp
  PUBLIC fresco_backend fresco_checkpoint fresco_image)

fresco_library(fresco_schedule schedule
  SOURCES page_budget.cpp page_table.cpp pages.cpp sequence.cpp
  PUBLIC fresco_backend)

fresco_library(fresco_runtime runtime
  SOURCES devices.cpp expert_counts.cpp memory_plan.cpp ranks.cpp runner.cpp
  PUBLIC fresco_cpu fresco_driver fresco_model fresco_schedule fresco_vulkan $<TARGET_NAME_IF_EXISTS:fresco_cuda>)
# A build without CUDA judges the driver by the CUDA of pixi.toml.
set_property(SOURCE runtime/devices.cpp PROPERTY COMPILE_DEFINITIONS
  FRESCO_CUDA=$<BOOL:${FRESCO_CUDA}> FRESCO_CUDA_MAJOR=$<IF:$<BOOL:${FRESCO_CUDA}>,${CUDAToolkit_VERSION_MAJOR},13>)

fresco_library(fresco_decode decode
  SOURCES autoregressive_decoder.cpp diffusion_decoder.cpp starting_canvas.cpp
  PUBLIC fresco_grammar fresco_runtime)

fresco_library(fresco engine
  SOURCES admission.cpp batcher.cpp channel.cpp draft_speller.cpp engine.cpp generation.cpp picture_cache.cpp
          prompt_reader.cpp request_queue.cpp stream.cpp
  PUBLIC fresco_decode)
set_property(SOURCE engine/engine.cpp PROPERTY COMPILE_DEFINITIONS FRESCO_VERSION="${PROJECT_VERSION}")

# The one copy of the engine that is installed, with the libraries above inside it. The command line and the benchmark
# use parts of some that the engine does not, so those are taken whole.
add_library(fresco_shared SHARED
  $<TARGET_OBJECTS:fresco> $<TARGET_OBJECTS:fresco_base> $<TARGET_OBJECTS:fresco_checkpoint> $<TARGET_OBJECTS:fresco_runtime>)
add_library(fresco::fresco ALIAS fresco_shared)
target_link_libraries(fresco_shared PRIVATE fresco)
# On macOS, a library's symbols are bound to it and must all be defined, without any flag.
if(LINUX)
  target_link_options(fresco_shared PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-Bsymbolic-functions)
  if(NOT FRESCO_SANITIZE)  # Clang leaves a sanitizer's symbols to the program
    target_link_options(fresco_shared PRIVATE LINKER:-z,defs)
  endif()
endif()
target_include_directories(fresco_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(fresco_shared INTERFACE cxx_std_20)
set_target_properties(fresco_shared PROPERTIES OUTPUT_NAME fresco EXPORT_NAME fresco LINKER_LANGUAGE CXX
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# The libraries below leave it to the program which engine it links: fresco_shared, or for tests the static fresco.
fresco_library(fresco_benchmark benchmark SOURCES benchmark.cpp layouts.cpp workload.cpp PUBLIC fresco_headers)

fresco_library(fresco_check check SOURCES cases.cpp check.cpp trial.cpp PUBLIC fresco_headers)

fresco_library(fresco_net net SOURCES certificates.cpp PUBLIC fresco_headers CURL::libcurl)

fresco_library(fresco_hub hub
  SOURCES client.cpp contents.cpp download.cpp file_names.cpp folder.cpp hash.cpp name.cpp preview.cpp record.cpp
          session.cpp settings.cpp snapshot.cpp store.cpp transfer.cpp
  PUBLIC fresco_headers
  PRIVATE fresco_net OpenSSL::Crypto)

fresco_library(fresco_markdown markdown SOURCES markdown.cpp PUBLIC fresco_headers PRIVATE PkgConfig::markdown_parser)

fresco_library(fresco_protocol protocol
  SOURCES attachments.cpp call.cpp canvas_fields.cpp chat.cpp common_fields.cpp completion_writer.cpp completions.cpp
          conversation.cpp failure.cpp item_writer.cpp message_blocks.cpp message_writer.cpp messages.cpp queries.cpp
          markdown_tree.cpp ollama.cpp ollama_models.cpp ollama_writer.cpp
          response_input.cpp response_writer.cpp responses.cpp systemone.cpp tools.cpp wire.cpp
  PUBLIC fresco_markdown)

fresco_library(fresco_server server
  SOURCES access.cpp connection.cpp flag_names.cpp http.cpp image_fetcher.cpp lifecycle.cpp memory_budget.cpp
          metrics.cpp relay.cpp server.cpp
  PUBLIC fresco_protocol
  PRIVATE fresco_net httplib::httplib prometheus-cpp::core)
foreach(name page.html page.css page.js api.js dom.js pictures.js prose.js scrolling.js settings.js store.js turns.js)
  file(READ server/page/${name} text)
  string(REGEX REPLACE ".*\\." "text/" type ${name})
  string(REPLACE /js /javascript type ${type})
  string(APPEND page_files "      {\"${name}\", \"${type}; charset=utf-8\", R\"file(${text})file\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS server/page/${name})
endforeach()
configure_file(server/page.cpp.in page.cpp @ONLY)
target_sources(fresco_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page.cpp)

fresco_library(fresco_cli cli
  SOURCES batch.cpp batch_results.cpp bench.cpp catalogue.cpp cells.cpp chat.cpp command_line.cpp completions.cpp
          conversion.cpp devices.cpp generate.cpp inputs.cpp inspection.cpp line_editor.cpp live_canvas.cpp
          llama_flags.cpp models.cpp outputs.cpp program.cpp reply_printer.cpp serve.cpp signals.cpp terminal.cpp
          terminfo.cpp transcript.cpp typesetter.cpp
  PUBLIC fresco_benchmark fresco_check fresco_hub fresco_server
  PRIVATE CLI11::CLI11 PkgConfig::line_editing simdutf::simdutf)
target_compile_definitions(fresco_cli PRIVATE FRESCO_DEMO_MODEL="${FRESCO_DEMO_MODEL}")

function(fresco_program target name source)
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE fresco_cli fresco_shared)
  # One search path serves the build and the installation. CMake would pad the build's own with the current folder.
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/../lib)
endfunction()

fresco_program(fresco_main fresco cli/main.cpp)
fresco_program(fresco_server_main fresco-server cli/server_main.cpp)
add_dependencies(fresco_main fresco_server_main)  # so that `./run` builds both
