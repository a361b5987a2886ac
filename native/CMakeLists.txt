cmake_minimum_required(VERSION 3.18)
project(armrun CXX)

option(ARMRUN_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Kernels say where they fuse a multiply and an add, so that integer results are the same on every
# level. Integers wrap, and tensors are read through whichever type suits.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno -fwrapv -fno-strict-aliasing)
if(ARMRUN_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "")
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
else()
  add_compile_options(-O3)
endif()
include_directories(include simd ${CMAKE_CURRENT_BINARY_DIR})

# Python builds its ctypes structs from this text.
set(declarations "")
foreach(header plan mix matrix general images)
  file(READ include/${header}.h text)
  string(APPEND declarations "R\"header(${text})header\"\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/${header}.h)
endforeach()
file(CONFIGURE OUTPUT declarations.inc CONTENT "@declarations@" @ONLY)

find_package(Threads REQUIRED)
add_library(armrun MODULE runtime/dispatch.cpp runtime/pool.cpp runtime/run.cpp)
target_link_libraries(armrun PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# Builds these families of kernels for one level. Only they get its flags.
function(add_level level families)
  list(TRANSFORM families REPLACE "(.+)" "kernels/\\1.cpp")
  add_library(${level} OBJECT ${families})
  target_compile_definitions(${level} PRIVATE AR_LEVEL=${level})
  target_compile_options(${level} PRIVATE -fno-exceptions ${ARGN})
  target_link_libraries(armrun PRIVATE ${level})
endfunction()

add_level(portable "matrix;general" -DAR_PORTABLE)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mbmi2)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # gcc 12 warns about the undefined vectors in its own AVX-512 header.
    list(APPEND avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
  add_level(avx2 "matrix;general" ${avx2})
  add_level(avx512 "matrix;general" ${avx512})
  add_level(avx512vnni matrix ${avx512} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # gcc's first scheduler hoists loads until the tiles spill.
    set(neon -fno-schedule-insns)
  endif()
  add_level(neon "matrix;general" ${neon})
  add_level(dotprod matrix ${neon} -march=armv8.2-a+dotprod)
  add_level(i8mm matrix ${neon} -march=armv8.2-a+dotprod+i8mm)
endif()

add_subdirectory(opencl)

install(TARGETS armrun LIBRARY DESTINATION armrun)
install(DIRECTORY ../configs DESTINATION armrun)
