set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_program(LANEWAY_CCACHE ccache)
if(LANEWAY_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${LANEWAY_CCACHE})
endif()

# GCC 12 reports overlaps that are not there in std::string's operator+.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
if(LANEWAY_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

if(LANEWAY_SANITIZER)
  add_compile_options(-fsanitize=${LANEWAY_SANITIZER} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${LANEWAY_SANITIZER})
endif()

# Most of a build's time goes into the standard library's templates, again for each file. Files that are compiled
# together share that work, which precompiled headers do not.
if(LANEWAY_SANITIZER OR LANEWAY_UNITY)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 24)
  list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_CURRENT_LIST_DIR}/compile-unity.sh)
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()

# Of the files named *_posix.cpp and *_windows.cpp in a list, keeps this system's. windows.h defines many common words
# as macros, so its users stay out of the groups.
function(laneway_keep_this_system list)
  set(windows ${${list}})
  list(FILTER windows INCLUDE REGEX "_windows(_test)?\\.cpp$|/nvtx\\.cpp$")
  if(WIN32)
    list(FILTER ${list} EXCLUDE REGEX "_posix(_test)?\\.cpp$")
    set_source_files_properties(${windows} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  else()
    list(FILTER ${list} EXCLUDE REGEX "_windows(_test)?\\.cpp$")
  endif()
  set(${list} ${${list}} PARENT_SCOPE)
endfunction()

if(WIN32)
  add_compile_definitions(_WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN)
  add_compile_options(-Wa,-mbig-obj)
  # No binary needs MinGW's own DLLs.
  add_link_options(-static)
endif()
