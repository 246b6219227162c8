# The fuzzers are part of the address sanitizer's build, whose objects they share. docs/development.md describes them.
option(LANEWAY_FUZZ_DEEPLY "Let the fuzzers follow the passes, the planner and the stages, not only the readers" OFF)

# Other builds compile none of this, and only list it for clang-tidy.
add_library(laneway_coverage STATIC EXCLUDE_FROM_ALL coverage.cpp)
target_compile_options(laneway_coverage PRIVATE -O2 -fno-sanitize=all)
target_link_options(laneway_coverage INTERFACE LINKER:--wrap=__sanitizer_cov_trace_pc)
add_custom_target(laneway_fuzzers)

if(LANEWAY_SANITIZER MATCHES address)
  file(GLOB folders /usr/lib/llvm-*/lib/clang/*/lib/linux)
  find_library(LANEWAY_LIBFUZZER libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a PATHS ${folders})
  if(NOT LANEWAY_LIBFUZZER)
    message(WARNING "libFuzzer was not found, so there are no fuzzers; on Debian or Ubuntu it is in libclang-rt-dev")
  endif()
endif()

# The fuzzers steer by which of this target's branches an input takes.
function(laneway_follow_branches target)
  if(LANEWAY_LIBFUZZER)
    target_compile_options(${target} PRIVATE -fsanitize-coverage=trace-pc)
    target_link_libraries(${target} PUBLIC laneway_coverage)
  endif()
endfunction()

# Makes laneway_fuzz_NAME. Its seeds come from the function NAME_seeds in seeds.py.
function(laneway_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 "" "" "" "SOURCES;LIBRARIES")
  set(target laneway_fuzz_${name})
  add_executable(${target} EXCLUDE_FROM_ALL ${_SOURCES})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${target} PRIVATE ${_LIBRARIES})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  laneway_follow_branches(${target})
  if(LANEWAY_LIBFUZZER)
    target_link_libraries(${target} PRIVATE ${LANEWAY_LIBFUZZER})
    add_dependencies(laneway_fuzzers ${target})
  endif()
endfunction()

laneway_follow_branches(laneway_onnx)
if(LANEWAY_FUZZ_DEEPLY)
  foreach(layer passes plan model)
    laneway_follow_branches(laneway_${layer})
  endforeach()
endif()

laneway_fuzzer(onnx
  SOURCES onnx.cpp onnx_mutator.cpp
  LIBRARIES laneway_model laneway_codegen)
laneway_fuzzer(npy
  SOURCES npy.cpp ${PROJECT_SOURCE_DIR}/cli/npy.cpp ${PROJECT_SOURCE_DIR}/cli/npy_header.cpp
          ${PROJECT_SOURCE_DIR}/cli/npy_strings.cpp
  LIBRARIES laneway_base)
if(TARGET laneway_protocol)
  laneway_follow_branches(laneway_protocol)
  laneway_fuzzer(request SOURCES request.cpp LIBRARIES laneway_protocol)
endif()
