cmake_minimum_required(VERSION 3.18)
project(kdstore LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(KDSTORE_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")
set(KDSTORE_KERNELS all CACHE STRING "On x86-64: all, native (this machine's widest), or their names")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

if(KDSTORE_SANITIZE)
  add_compile_options(-fsanitize=${KDSTORE_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${KDSTORE_SANITIZE})
  set(keep_symbols NOSTRIP)
endif()

# glibc ends a thread with libgcc's unwinder, and libc++ would crash by answering it with LLVM's.
include(CheckLinkerFlag)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  check_linker_flag(CXX -lgcc_s has_gcc_unwinder)
  if(has_gcc_unwinder)
    link_libraries(gcc_s)
  endif()
endif()

# Compiled for each instruction set. The slowest come first. They are vectorised by hand, so -O3
# would only make them slower still to compile.
set(traversal_sources
  search/nearest.cpp search/linking.cpp search/range.cpp search/pair_count.cpp search/packet.cpp)
if(NOT KDSTORE_SANITIZE)
  set_source_files_properties(${traversal_sources} PROPERTIES COMPILE_OPTIONS -O2)
endif()
set(kernel_sources ${traversal_sources} build/build.cpp
  search/aggregate.cpp search/batch.cpp search/best.cpp search/given.cpp
  search/listing.cpp search/neighbourhood.cpp search/normals.cpp search/ranking.cpp
  search/screen.cpp search/quantized_leaves.cpp search/sink.cpp search/slot_keys.cpp
  base/blocks.cpp base/grid.cpp base/integers.cpp
  tree/coordinates.cpp tree/directory.cpp tree/encoded_points.cpp tree/fit.cpp tree/leaf_reader.cpp
  tree/lookup.cpp tree/segment.cpp
  build/column_packer.cpp build/leaf_packer.cpp build/packer.cpp build/summaries.cpp
  bind/module.cpp)

# Compiled once for them all, as they have no vector code. The first gain nothing from -O3 either.
set(plumbing_sources
  base/fetch_list.cpp base/job.cpp base/map.cpp base/system.cpp base/watch.cpp
  tree/snapshot.cpp search/needs.cpp search/prefetch.cpp
  bind/engine.cpp bind/neighbourhoods.cpp bind/pairs.cpp bind/ranges.cpp bind/segments.cpp
  bind/storage.cpp)
set_source_files_properties(${plumbing_sources} PROPERTIES COMPILE_OPTIONS -O1)
add_library(shared OBJECT ${plumbing_sources}
  base/body.cpp base/exact_sum.cpp base/iso_time.cpp base/rising.cpp base/texts.cpp
  tree/columns.cpp tree/key_table.cpp tree/places.cpp tree/row_places.cpp tree/tree.cpp
  build/route.cpp build/small.cpp
  search/clusters.cpp search/forest.cpp search/neighbour.cpp search/reach.cpp search/weights.cpp
  bind/arguments.cpp bind/cells.cpp bind/filters.cpp bind/interpreter.cpp bind/lines.cpp
  bind/nearest.cpp bind/packing.cpp bind/reading.cpp bind/rows.cpp bind/texts.cpp bind/values.cpp
  bind/writing.cpp)
set_target_properties(shared PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_definitions(shared PRIVATE KD_SHARED_BY_KERNELS)

function(set_compiling name first_header)
  target_include_directories(${name} PRIVATE .)
  # For most files, reading these takes longer than compiling the rest.
  target_precompile_headers(${name} PRIVATE ${first_header}
    <atomic> <chrono> <cmath> <functional> <memory> <mutex> <string> <thread> <vector>)
  # A fused multiply-add rounds differently, and answers must be the same bits on every CPU.
  target_compile_options(${name} PRIVATE -ffp-contract=off -fno-math-errno -Wall -Wextra ${ARGN})
  # GCC takes the deliberately undefined lanes in its own intrinsics for mistakes.
  target_compile_options(${name} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized -Wno-psabi>)
endfunction()

function(add_kernels name)
  nanobind_add_module(${name} NOMINSIZE FREE_THREADED NB_DOMAIN kdstore ${keep_symbols}
    ${kernel_sources})
  set_compiling(${name} base/simd.hpp ${ARGN})
  target_compile_definitions(${name} PRIVATE KD_MODULE_NAME=${name})
  target_link_libraries(${name} PRIVATE Threads::Threads Python::NumPy)
  get_target_property(libraries ${name} LINK_LIBRARIES)
  target_link_libraries(shared PRIVATE ${libraries})  # for their headers
  target_link_libraries(${name} PRIVATE shared)
  install(TARGETS ${name} LIBRARY DESTINATION kdstore/_native)
endfunction()

# The widest instruction set for which the compiler finds this machine fit.
function(find_native_kernels result)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -march=native -dM -E -x c++ /dev/null
    OUTPUT_VARIABLE macros)
  if(macros MATCHES "__AVX512BW__")
    set(${result} avx512 PARENT_SCOPE)
  elseif(macros MATCHES "__AVX2__")
    set(${result} avx2 PARENT_SCOPE)
  else()
    set(${result} baseline PARENT_SCOPE)
  endif()
endfunction()

Python_add_library(cpu MODULE WITH_SOABI bind/cpu.cpp)
install(TARGETS cpu LIBRARY DESTINATION kdstore/_native)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(baseline_flags -msse4.2 -mpopcnt)
  set(avx2_flags -mavx2 -mfma -mbmi -mbmi2 -mpopcnt)
  set(avx512_flags -mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma -mbmi -mbmi2 -mpopcnt)
  if(KDSTORE_KERNELS STREQUAL "all")
    set(wanted baseline avx2 avx512)
  elseif(KDSTORE_KERNELS STREQUAL "native")
    find_native_kernels(wanted)
  else()
    string(REPLACE "," ";" wanted ${KDSTORE_KERNELS})
  endif()
  foreach(name ${wanted})
    if(NOT DEFINED ${name}_flags)
      message(FATAL_ERROR "KDSTORE_KERNELS takes all, native, baseline, avx2 or avx512; not ${name}")
    endif()
    add_kernels(${name} ${${name}_flags})
  endforeach()
  string(JOIN "," built ${wanted})
  target_compile_definitions(cpu PRIVATE KD_BUILT="${built}")
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  add_kernels(baseline -march=armv8-a+crc)
else()
  add_kernels(baseline)
endif()
set_compiling(shared bind/arrays.hpp ${baseline_flags})
