cmake_minimum_required(VERSION 3.18)
file(STRINGS ../armrun/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(armrun VERSION ${version} LANGUAGES CXX)

option(ARMRUN_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Kernels say where they fuse a multiply and an add, so that integer results are the same on every
# ISA. Integers wrap, and tensors are read through whichever type suits.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno -fwrapv -fno-strict-aliasing)
if(ARMRUN_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "")
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
else()
  add_compile_options(-O3)
endif()

# The compiler knows its target. uname does not: 32-bit Raspberry Pi OS runs a 64-bit kernel.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" IS_X86_64)
check_cxx_symbol_exists(__aarch64__ "" IS_AARCH64)
check_cxx_symbol_exists(__arm__ "" IS_ARM32)

# Programs have one layout everywhere, so a 32-bit build pads the pointers in a copy of the headers.
if(CMAKE_SIZEOF_VOID_P EQUAL 4)
  file(GLOB headers RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} include/*)
  list(REMOVE_ITEM headers include/kernel.h)
  foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX REPLACE "\n  ([A-Za-z0-9_ ]+\\*+ ([a-z_0-9]+));"
                         "\n  union { \\1; uint64_t padded_\\2; };" text "${text}")
    file(CONFIGURE OUTPUT ${header} CONTENT "@text@" @ONLY)
  endforeach()
  configure_file(include/kernel.h include/kernel.h COPYONLY)
  include_directories(${CMAKE_CURRENT_BINARY_DIR}/include)
endif()
include_directories(include simd ${CMAKE_CURRENT_BINARY_DIR})

# Python builds its ctypes structs from this text.
foreach(header include/program include/isa include/file include/mix include/matrix include/tensor
               include/images include/transformer library/armrun runtime/topology)
  file(READ ${header}.h text)
  string(APPEND declarations "R\"header(${text})header\"\n")
endforeach()
file(CONFIGURE OUTPUT declarations.inc CONTENT "@declarations@" @ONLY)

# A saved program runs only on the kernels that it was compiled for, which this hash names.
file(GLOB meaning CONFIGURE_DEPENDS include/* kernels/* simd/* runtime/link.cpp runtime/run.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${meaning} library/armrun.h
                                                               runtime/topology.h)
foreach(source ${meaning})
  file(MD5 ${source} hash)
  string(MD5 layout "${layout}${hash}")
endforeach()
set_source_files_properties(runtime/dispatch.cpp PROPERTIES COMPILE_DEFINITIONS
                            AR_LAYOUT="${layout}")

find_package(Threads REQUIRED)
add_library(runtime OBJECT runtime/checksum.cpp runtime/dispatch.cpp runtime/link.cpp
                           runtime/platform.cpp runtime/pool.cpp runtime/run.cpp runtime/topology.cpp)
set(engine $<TARGET_OBJECTS:runtime>)

# Builds these families of kernels for one instruction set. Only they get its flags.
function(add_isa isa families)
  list(TRANSFORM families REPLACE "(.+)" "AR_TABLE(${isa}, \\1)" OUTPUT_VARIABLE own)
  set(tables ${tables} ${own} PARENT_SCOPE)
  list(TRANSFORM families REPLACE "(.+)" "kernels/\\1.cpp")
  add_library(${isa} OBJECT ${families})
  target_compile_definitions(${isa} PRIVATE AR_ISA=${isa})
  target_compile_options(${isa} PRIVATE -fno-exceptions ${ARGN})
  set(engine ${engine} $<TARGET_OBJECTS:${isa}> PARENT_SCOPE)
endfunction()

set(products matrix blocks)
set(all ${products} tensor transformer vision)
add_isa(portable "${all}" -DAR_PORTABLE)
if(IS_X86_64)
  set(avx2 -mavx2 -mfma -mf16c -mbmi2)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # gcc 12 warns about the undefined vectors in its own AVX-512 header.
    list(APPEND avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
  add_isa(avx2 "${all}" ${avx2})
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-mavxvnni HAS_AVXVNNI) # from gcc 11 and clang 12 on
  if(HAS_AVXVNNI)
    add_isa(avxvnni "${products}" ${avx2} -mavxvnni)
  endif()
  add_isa(avx512 "${all}" ${avx512})
  add_isa(avx512vnni "${products};bfloats" ${avx512} -mavx512vnni)
  set_source_files_properties(kernels/bfloats.cpp PROPERTIES COMPILE_OPTIONS -mavx512bf16)
elseif(IS_AARCH64)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # gcc's first scheduler hoists loads until the tiles spill.
    set(neon -fno-schedule-insns)
  endif()
  add_isa(neon "${all}" ${neon})
  set(dotprod -march=armv8.2-a+dotprod)
  add_isa(dotprod "${products};halves" ${neon} ${dotprod})
  add_isa(i8mm "${products};bfloats" ${neon} ${dotprod}+i8mm)
  set_source_files_properties(kernels/halves.cpp PROPERTIES COMPILE_OPTIONS ${dotprod}+fp16)
  set_source_files_properties(kernels/bfloats.cpp PROPERTIES COMPILE_OPTIONS ${dotprod}+i8mm+bf16)
elseif(IS_ARM32)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # ARMv7's NEON flushes subnormals, so gcc uses it for floats only with the first of these. The
    # next four take back the freedoms that would change a result.
    set(neon -funsafe-math-optimizations -fno-associative-math -fno-reciprocal-math -fsigned-zeros
             -ftrapping-math -fno-schedule-insns -flax-vector-conversions -mfp16-format=ieee)
    add_compile_options(-Wno-psabi)
  endif()
  add_compile_options(-Wno-narrowing) # of sizes that are 64 bits in a program
  add_isa(neon "${all}" ${neon} -marm -march=armv7-a -mfpu=neon-vfpv4)
  # Raspberry Pi OS targets ARMv6, whose 64-bit atomics are calls.
  link_libraries(-Wl,--as-needed atomic)
endif()

list(JOIN tables "\n" tables)
file(CONFIGURE OUTPUT tables.inc CONTENT "@tables@\n" @ONLY)
add_subdirectory(library)

# What Python loads: the same engine with its inner functions, and the OpenCL host.
add_library(core MODULE ${engine})
set_target_properties(core PROPERTIES PREFIX "_")
target_link_libraries(core PRIVATE Threads::Threads)
add_subdirectory(opencl)

install(TARGETS core LIBRARY DESTINATION armrun/lib COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ../configs DESTINATION armrun COMPONENT configs EXCLUDE_FROM_ALL)
